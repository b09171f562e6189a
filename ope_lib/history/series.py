"""Which windows add up: a series is named after all that its evidence depends on."""

from __future__ import annotations

import hashlib
import json
import os
import re
from typing import Any

from ope_lib.history.served import Served
from ope_lib.log.table import fold
from ope_lib.study import Study
from ope_lib.study.expressions import parse
from ope_lib.study.specs import Spec

# Windows add up whatever these options are. Every other one, also a future one, parts a series.
_IRRELEVANT = {
    *("policies", "baseline", "version", "reward", "metrics", "guardrails"),  # it names its own
    *("lower_is_better", "higher_is_better", "min_lift", "level"),  # applied to the sum
    *("name", "segment", "estimators", "seed", "jobs", "cluster", "scratch", "store"),
    *("select", "detect", "power", "max_cost", "daily_rows"),
    *("id", "drop_invalid", "suite", "fail_on", "encoding"),  # whether a window passes
    *("policy_class", "cost", "budget", "explore", "holdout", "relearn", "trained_until"),
    *("start", "end", "as_of", "schedule", "window", "delay", "notify", "allow", "allow_columns"),
}
# With known propensities, the default estimators are unbiased whatever their model.
_OF_MODELS = {
    *("features", "action_features", "pair_features", "known_before", "predictions"),
    *("feature_file", "feature_key", "feature_time"),
    *("reward_model", "propensity_model", "fitting", "folds", "split", "train_rows"),
}
# All that the series of release 0.1 were named after.
_FIRST_COUNTED = {
    *("action", "propensity", "unit", "time", "position", "slate", "eligible", "row_weight"),
    *("continuous", "estimator", "reward_range", "missing_reward", "actions"),
}
# That release stored these with the folder of the time, so they cannot be compared.
_PATHS = {"log", "reward_file", "action_features", "pair_features", "predictions", "loggers"}


def series_id(served: Served, candidate: str, metric: str, first_release: bool = False) -> str:
    """The id that release 0.1 gave holds only for a run that `agrees` with the study."""
    study = served.study
    baseline = study.baseline and _identity(served, study.baseline)
    what = str(parse(text)) if (text := study.metrics.get(metric)) else fold(metric)
    options = _options(study, _FIRST_COUNTED if first_release else _counted(study))
    parts = json.dumps([_identity(served, candidate), baseline, what, options], sort_keys=True)
    folder = json.dumps(f"{served.path.parent}{os.sep}")[1:-1]  # the study may move
    return _digest(re.sub(f'(?<=[":]){re.escape(folder)}', "", parts))


def agrees(study: Study, options: dict[str, Any]) -> bool:
    """With the options that a result of release 0.1 lists."""
    names = _counted(study) - _FIRST_COUNTED - _PATHS
    return _options(study, names) == {name: options[name] for name in names & options.keys()}


def candidate_id(served: Served, candidate: str) -> str:
    return _digest(json.dumps(_identity(served, candidate)))


def _counted(study: Study) -> set[str]:
    modelled = study.propensity.lower() == "estimate" or study.estimator
    return Study.model_fields.keys() - _IRRELEVANT - (set() if modelled else _OF_MODELS)


def _options(study: Study, names: set[str]) -> dict[str, Any]:
    options = study.model_dump(mode="json", include=names - {"query"}, exclude_defaults=True)
    query = study.query  # whose JSON hides the values that pick its rows
    return options | ({"query": query} if query and "query" in names else {})


def _identity(served: Served, candidate: str, whole: bool = True) -> tuple[str, str]:
    """Its spec, wherever the study's folder lies, and its version. A mix has its parts' too."""
    folder, version = f"{served.path.parent}{os.sep}", served.study.version
    spec = Spec.parse(served.study.policies[candidate])
    spec = spec.with_path(lambda path: path.removeprefix(folder))
    parts = sorted(spec.shares.keys() & served.study.policies.keys()) if whole else []
    text = "".join([str(spec), *(str(_identity(served, name, False)) for name in parts)])
    return text, version if isinstance(version, str) else version.get(candidate, "")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
