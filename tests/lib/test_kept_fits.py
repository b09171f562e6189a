import pytest
from sklearn.linear_model import Ridge

from ope_lib import Study
from ope_lib.check.gate import check
from ope_lib.evaluation import estimate, read_log
from ope_lib.fitting import kept as fits
from ope_lib.fitting.crossfit import fit_models
from ope_lib.fitting.training import prepare_training
from tests.nights import night


@pytest.fixture
def attempt(tmp_path):
    def attempt(log=None, run="first", **options):
        log = night(0) if log is None else log
        study = Study(**{"log": log, "policies": {"b": "always:B"}, "features": "age"} | options)
        checked = check(study, read_log(study, tmp_path), tmp_path)
        training = prepare_training(checked)
        return checked, training, fits.KeptFit.of(checked, training, tmp_path, run)

    return attempt


def test_a_kept_fit_gives_the_same_result_until_it_is_discarded(attempt):
    checked, training, kept = attempt()
    kept.save(fitted := fit_models(checked, training))
    again, _, found = attempt(run="second")
    assert estimate(again, found.load()) == estimate(checked, fitted)
    found.discard()
    assert kept.load() is None


def test_changed_data_settings_or_libraries_miss(attempt, monkeypatch):
    one_reward = night(0)
    one_reward.loc[7, "reward"] ^= 1
    attempts = [
        attempt(),
        attempt(one_reward),
        attempt(night(0).assign(age=lambda log: log.age[::-1].to_numpy())),
        attempt(seed=1),
        attempt(reward_model="linear"),
        attempt(reward_model=Ridge(1)),
        attempt(reward_model=Ridge(2)),
        attempt(reward_model=Ridge(2), run="second"),
        attempt(fitting="iw", policies={"b": lambda rows: ["A"] * len(rows)}),
        attempt(fitting="iw", policies={"b": lambda rows: ["B"] * len(rows)}),
    ]
    monkeypatch.setattr(fits, "versions", lambda: {"ope": "next"})
    paths = [kept.path for _, _, kept in [*attempts, attempt()]]
    assert len(set(paths) - {None}) == len(paths)


def test_a_damaged_fit_is_fitted_anew(attempt):
    kept = attempt()[2]
    kept.path.write_bytes(b"\x80\x04 cut short")
    assert kept.load() is None
