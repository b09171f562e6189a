"""Tests of whether a log can support a verdict on a candidate. Each is one file."""

from ope_lib.audit.action_rates import ActionRates
from ope_lib.audit.carry_over import CarryOver
from ope_lib.audit.diagnostic import Diagnostic
from ope_lib.audit.events import Events
from ope_lib.audit.feature_balance import FeatureBalance
from ope_lib.audit.forced_rows import ForcedRows
from ope_lib.audit.forest_balance import ForestBalance
from ope_lib.audit.leaks import Leaks
from ope_lib.audit.lost_rows import LostRows
from ope_lib.audit.mean_weight import MeanWeight
from ope_lib.audit.prediction_balance import PredictionBalance
from ope_lib.audit.sample_size import SampleSize
from ope_lib.audit.two_actions import TwoActions
from ope_lib.audit.unseen_actions import UnseenActions
from ope_lib.audit.weight_by_action import WeightByAction
from ope_lib.audit.weight_by_period import WeightByPeriod
from ope_lib.audit.weight_tail import WeightTail

# Those that name a cause come before those that show its symptoms.
DIAGNOSTICS: tuple[type[Diagnostic], ...] = (
    Leaks,
    LostRows,
    TwoActions,
    UnseenActions,
    ForcedRows,
    ActionRates,
    SampleSize,
    MeanWeight,
    WeightByAction,
    WeightByPeriod,
    WeightTail,
    FeatureBalance,
    PredictionBalance,
    ForestBalance,
    Events,
    CarryOver,
)
