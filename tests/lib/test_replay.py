import inspect
import json
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import ope_lib
from benchmarks.replay import CASES
from ope_lib import DataError, GateError, Replay, Study
from ope_lib.deployments.cli import main
from ope_lib.online.acceptance import Acceptance, Capping
from ope_lib.online.learners import Context, EpsilonGreedy, Thompson
from ope_lib.online.step_totals import StepTotals
from ope_lib.simulate.online import run_live
from ope_lib.simulate.worlds import act

QUICK = {"folds": 2, "reward_model": "linear"}


def shop(rows=2000, shares=(0.5, 0.5), seed=0):
    """A earns 0.2, B 0.6 and C 0.4."""
    random = np.random.default_rng(seed)
    action, propensity = act(random, np.broadcast_to(shares, (rows, np.shape(shares)[-1])))
    reward = random.random(rows) < np.array([0.2, 0.6, 0.4])[action]
    columns = {"action": np.array(list("ABC"))[action], "propensity": propensity}
    return pd.DataFrame(columns).assign(
        reward=reward * 1, id=range(rows), time=1.7e9 + np.arange(rows)
    )


class Fixed:
    def __init__(self, answer):
        self.answer, self.seen, self.kept = answer, [], []

    def probabilities(self, context, actions):
        self.seen.append((dict(context), actions))
        return self.answer(context, actions) if callable(self.answer) else self.answer

    def update(self, context, action, reward, probability):
        self.kept.append((action, reward, probability))


def failures(found):
    assert found.verdict == "unreliable"
    return {check.name for check in found.audit if check.status == "fail"}


def test_by_hand():
    """It plays A for two steps and then B. Each row that matches is kept, as c w = 1."""
    log = pd.DataFrame({"action": list("BAABAB"), "reward": [1, 1, 0, 1, 1, 0], "propensity": 0.5})
    log = log.assign(time=1.7e9 + log.index, q_A=0.5, q_B=0.25)
    own = Fixed(lambda *_: {"A" if len(own.kept) < 2 else "B": 1})
    found = ope_lib.replay(log[::-1], lambda: own, runs=1, time="time", predictions="q_")
    assert own.kept == [("A", 1, 1), ("A", 0, 1), ("B", 1, 1), ("B", 0, 1)]
    scores = [0.5, 0.5 + 2 * 0.5, 0.5 - 2 * 0.5, 0.25 + 2 * 0.75, 0.25, 0.25 - 2 * 0.25]
    assert found.value.point == pytest.approx(np.mean(scores))
    assert found.lift.point == pytest.approx(np.mean(scores) - 4 / 6)
    assert [each.lift.point for each in found.curve] == pytest.approx([0, -0.5, 0.75, -0.5])
    assert (found.steps, found.kept, found.plain_kept, found.bias_bound) == (4, 4, 3, 0)
    assert "enough steps" in failures(found)


def test_a_learner_that_never_learns_gets_its_cross_fitted_dr_value():
    log, options = shop().assign(x=lambda log: log.id % 7), {"features": "x", **QUICK}
    last = log.index[log.action == "B"][-1]  # so that the last step is whole
    found = ope_lib.replay(log[: last + 1], Fixed([0, 1]), runs=1, time="time", **options)
    scores = ope_lib.action_scores(log[: last + 1], **options)["B"]
    assert 512 < found.steps < 1024 and found.steps % 2 == 0  # in bins of two
    used = log.index[log.action == "B"][found.steps - 1]
    assert found.value.point == pytest.approx(scores[: used + 1].mean())
    assert found.verdict == "inconclusive" and "this run alone" in found.reasons[1]


def test_the_kept_rows_follow_the_learner_and_not_the_logger():
    own = Fixed({"A": 0.3, "B": 0.7})
    found = ope_lib.replay(shop(8000, (0.8, 0.2)), lambda: own, runs=1, max_capped=0)
    assert np.mean([action == "B" for action, *_ in own.kept]) == pytest.approx(0.7, abs=0.03)
    assert found.kept == pytest.approx(found.plain_kept, rel=0.06) and found.capped == 0


@pytest.mark.parametrize("name", ["softmax, thompson", "eligible"])
def test_it_finds_the_live_value_with_several_times_the_rows(name):
    case = CASES[name]
    log = case.log(20_000, 0)
    found = ope_lib.replay(log, case.learner, **case.options(log))
    draws = (case.draw(found.steps, seed) for seed in range(1, 100))
    live = [run_live(case.learner, x, q, r, on, n) for n, (x, q, r, _, on) in enumerate(draws)]
    assert found.value.low < np.mean(live) < found.value.high < found.value.low + 0.07
    assert found.kept > 5 * found.plain_kept and found.capped < 0.08


def test_the_interval_holds_the_luck_of_a_run():
    class Stubborn(Fixed):
        def start(self, actions, seed):
            self.answer = {actions[seed % 2]: 1}

    found = ope_lib.replay(shop(8000), Stubborn(None))
    assert found.value.low < 0.4 < found.value.high and found.verdict == "inconclusive"
    assert found.value.high - found.value.low > 0.2


def test_a_fate_that_no_run_met_is_allowed_for():
    """Ten runs that all play B cannot rule out that one in five sticks with A."""
    log = shop(8000, (0.15, 0.85)).assign(reward=lambda log: (log.action == "B") * 1, q_A=0, q_B=1)
    options = {"predictions": "q_", "max_capped": 0}
    few, many = (ope_lib.replay(log, Fixed([0, 1]), runs=n, **options) for n in (10, 50))
    assert few.value.low == pytest.approx(1 - 2.262 / 11, abs=1e-3)  # t on 9 degrees of freedom
    assert (few.verdict, many.verdict) == ("inconclusive", "better")


def test_the_intervals_allow_for_the_stated_bias():
    """The model is exact, so the stated bias is nearly all of the doubt."""
    log = shop(8000, (0.9, 0.1)).assign(reward=lambda log: (log.action == "B") * 3, q_A=0, q_B=3)
    found = ope_lib.replay(log, Fixed([0.5, 0.5]), runs=1, predictions="q_")
    assert found.capped > 0.02 and found.bias_bound == pytest.approx(1.5 * found.capped)
    assert found.value.ends == pytest.approx(1.5 + found.bias_bound * np.array([-1, 1]), abs=0.01)
    # Half of the weight of 4 is lost, and the mean that the learner sees falls from 3/4 to 1/2.
    (capping := Capping(1)).add(np.zeros(2, int), np.array([3.0, 1]), np.array([1.0, 0]))
    assert capping.bias(np.array([0.2, 0.6])) == pytest.approx(0.5 * 0.2 + 0.25)


def test_a_stretch_without_a_click_is_not_sure_of_none():
    log = shop(6000).assign(reward=lambda log: (log.id % 50 == 0) * (log.id > 2000) * 1)
    first = ope_lib.replay(log, "thompson", time="time").curve[0].value
    assert first.point < 0.002 and first.high > 3 / 750  # the rule of three, for its rows


class Tally:
    """Draws from its posterior, with no seed from the replay."""

    random = np.random.default_rng(0)

    def __init__(self, counts):
        self.counts = counts

    def probabilities(self, context, actions):
        context.pop("x")
        return {actions[self.random.beta(*self.counts().T).argmax()]: 1}

    def update(self, context, action, reward, probability):
        self.counts()[int(action == "B"), int(not reward)] += 1


def test_state_that_is_shared_or_moves_without_an_update_is_refused():
    def own():
        counts = np.ones((2, 2))
        return Tally(lambda: counts)

    log = shop().assign(x=lambda log: log.id % 3)
    options = {"features": "x", **QUICK}
    assert ope_lib.replay(log, own, **options).verdict == "better"
    impatient = type("Impatient", (Fixed,), {"probabilities": counting})(None)
    for learner in own(), impatient:  # a copy shares the closure
        with pytest.raises(DataError, match="never updated changed its answers"):
            ope_lib.replay(log, learner, **options)


def counting(self, context, actions):
    self.seen.append(None)
    return [(explores := 0.5 / len(self.seen) ** 0.5), 1 - explores]


def test_a_replay_too_large_for_the_disk_is_refused(monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(DataError, match="Set --scratch to a larger disk"):
        ope_lib.replay(shop(), "thompson")


def test_the_order_and_the_files_play_no_part_and_the_seed_does(tmp_path):
    log, options = shop().assign(time=lambda log: log.time // 500), {"id": "id", "time": "time"}
    for n, (_, part) in enumerate(log.sort_values("reward").groupby("action")):
        part.to_csv(tmp_path / f"{n}.csv", index=False)
    whole, parts = (ope_lib.replay(each, "thompson", **options) for each in (log, tmp_path))
    assert whole.verdict == "better" and whole.kept == parts.kept
    assert dict(whole.lift) == pytest.approx(dict(parts.lift))
    assert ope_lib.replay(log, "thompson", **options) == whole
    assert ope_lib.replay(log, "thompson", seed=1, **options).lift != whole.lift


def test_runs_start_afresh_after_so_many_steps():
    def answer(self, context, actions):
        return [0, 1] if len(self.kept) >= 10 else [1, 0]

    late = type("Late", (Fixed,), {"probabilities": answer})(None)
    log = shop(3000).assign(reward=lambda log: (log.action == "B") * 1, q_A=0, q_B=1)
    found = ope_lib.replay(log, late, steps=40, predictions="q_")
    assert found.steps == 40 and 30 <= found.runs <= 37 and late.kept == []
    assert [round(each.value.point, 9) for each in found.curve] == [0, 0, 1, 1, 1, 1, 1, 1]
    assert found.value.point == pytest.approx(0.75, abs=0.03)
    assert failures(ope_lib.replay(log, late, steps=400)) == {"enough steps"}


def test_totals_count_each_step_once_however_many_runs_reached_it():
    totals, ones = StepTotals(1, 1, np.random.default_rng(0)), np.ones(5)
    totals.add(np.zeros(5, int), np.array([0, 1, 2, 0, 1]), 1, np.array([1.0, 2, 9, 3, 4]), ones)
    assert totals.common([5], 3).mean(1, 0, 0.95, (0, 0)).point == pytest.approx((2 + 3 + 9) / 3)


def test_a_learner_sees_features_and_open_actions_and_no_outcome():
    log = shop(200).assign(action=lambda log: log.action.map({"A": 7, "B": 10}), size="XL", age=3.5)
    log["open"] = np.where(log.id % 2, "7|10", "10|7|12")
    own = Fixed(lambda context, actions: pd.Series({"10": 0.5, 7.0: 0.5}))
    ope_lib.replay(log, lambda: own, runs=1, features=["size", "age"], eligible="open", time="time")
    context = {"size": "XL", "age": 3.5}
    assert own.seen[:2] == [(context, (7, 10, 12)), (context, (7, 10))]


def test_the_examples_learn_from_labels_and_can_minimise():
    log = shop(4000).assign(device=lambda log: np.where(log.id % 3, "phone", "desk"))
    log["reward"] = ((log.action == "A") == (log.device == "phone")) * 1
    best = ope_lib.replay(log, "epsilon-greedy:0.2", features="device", **QUICK)
    least = ope_lib.replay(log, "thompson", features="device", lower_is_better="reward", **QUICK)
    assert best.curve[-1].value.point == pytest.approx(0.9, abs=0.02)
    assert least.curve[-1].value.point < 0.03 and least.verdict == best.verdict == "better"


def test_the_examples_by_hand():
    """After A earns 1 and B 0, the posteriors are 0.5 ± 0.25, each with the variance 0.25 / 2."""
    context, actions = Context(), ("A", "B")
    context.vector = np.ones(1)
    for learner, share in (EpsilonGreedy(0.2), 0.9), (Thompson(), 0.8413):
        learner.start(actions, 0)
        learner.probabilities(context, actions)
        learner.update(context, "A", 1, 0.5)
        learner.update(context, "B", 0, 0.5)
        dists = [learner.probabilities(context, actions) for _ in range(1000)]
        assert np.mean(dists, 0) == pytest.approx([share, 1 - share], abs=0.01)


def test_the_rate_by_hand():
    weights, rates = np.r_[np.ones(90), np.full(10, 11)], []
    for logged in np.zeros(100, int), (weights > 1) * 1:
        (acceptance := Acceptance(2, 0.01, 0.1)).observe(logged, weights, 0 * weights, 0, 0)
        rates.append(acceptance.rate)
    assert rates == pytest.approx([1 / 9, 1 / 9], rel=0.05)  # 10 × (11 − 9) is a tenth of 200
    acceptance.observe(np.zeros(10_000, int), np.ones(10_000), np.zeros(10_000), 0, 0)
    assert acceptance.rate == pytest.approx(1 / 5.5, rel=0.05)  # the rare action may lose half
    acceptance.observe(np.zeros(1, int), np.ones(1), np.zeros(1), 0, 1600)
    assert acceptance.rate == pytest.approx(1 / 8.25, rel=0.05)  # and later on, a quarter
    # The heavy rows alone earn. The mean, 0.55, may fall by 0.4 of its error in 25 steps, 0.0995.
    (acceptance := Acceptance(1, 0.01, 0.1)).observe(0 * logged, weights, logged, 0, 25)
    assert acceptance.rate == pytest.approx(1 / 9.38, rel=0.05) and acceptance.rate < 1 / 9.38


def test_what_the_log_refutes_is_unreliable():
    log = shop(3000)
    assert "mean weight" in failures(ope_lib.replay(log.assign(propensity=0.3), "thompson"))
    untried = ope_lib.replay(log, Fixed([0.2, 0.5, 0.3]), actions=["A", "B", "C"])
    assert "actions never logged" in failures(untried)
    barred = shop(3000, np.where(np.arange(3000)[:, None] % 2, [0.5, 0.5, 0], [0.3, 0.3, 0.4]))
    assert "mean weight" in failures(ope_lib.replay(barred, Fixed({"C": 1})))
    sticky = log.assign(user=log.id // 5, action=log.action.to_numpy()[log.id // 5])
    assert "a draw for each row" in failures(ope_lib.replay(sticky, "thompson", unit="user"))
    assert ope_lib.replay(log.assign(user=log.id // 5), "thompson", unit="user").verdict == "better"
    assert ope_lib.replay(log[:2], "thompson").verdict == "unreliable"


def test_a_learner_that_remembers_users_is_not_judged_on_a_tenth_of_them():
    class Loyal(Fixed):
        def probabilities(self, context, actions):
            return self.answer.get(context["x"], [0.5, 0.5])

        def update(self, context, action, reward, probability):
            if reward:
                self.answer[context["x"]] = {action: 1}

    log = shop(2500).assign(user=lambda log: log.id % 250)
    log["reward"] = ((log.action == "B") == (log.user % 3 > 0)) * 1
    options = {"unit": "user", "features": "x", **QUICK}
    by_user, by_kind = (
        ope_lib.replay(log.assign(x=x), Loyal({}), **options) for x in (log.user, log.user % 3)
    )
    assert failures(by_user) == {"no unit remembered"} and by_kind.verdict == "better"


def test_capping_does_not_mislead_the_learner_in_silence(monkeypatch):
    """B is the better for all, but is seldom tried on those who buy."""
    buyer = np.random.default_rng(1).random(20_000) < 0.2
    log = shop(20_000, np.where(buyer[:, None], [0.98, 0.02], [0.5, 0.5]))
    log["reward"], own = buyer + 0.02 * (log.action == "B"), Fixed([0.5, 0.5])
    ope_lib.replay(log, lambda: own, runs=1)
    seen = [reward for action, reward, _ in own.kept if action == "B"]
    assert np.mean(seen) == pytest.approx(0.22, abs=0.05)
    monkeypatch.setattr(Acceptance, "observe", lambda self, *_: setattr(self, "rate", 0.5))
    assert "kept rows like live ones" in failures(ope_lib.replay(log, Fixed([0.5, 0.5])))
    rare = shop(20_000, (0.99, 0.01))
    assert "no action starved" in failures(ope_lib.replay(rare, Fixed([0.5, 0.5])))


def test_beating_production_only_while_it_explored_is_not_better():
    late = np.arange(36_000)[:, None] >= 14_000
    log = shop(36_000, np.where(late, [0.01, 0.98, 0.01], [0.6, 0.1, 0.3]))
    found = ope_lib.replay(log, Fixed({"C": 1}), time="time")
    assert found.lift.low > 0 and log.reward.mean() > found.value.high
    assert found.verdict == "inconclusive" and "over the whole log" in found.reasons[1]


def test_bad_rows_fail_the_gate_unless_dropped():
    log = shop().assign(propensity=lambda log: log.propensity.mask(log.id % 100 == 0))
    with pytest.raises(GateError):
        ope_lib.replay(log, "thompson")
    found = ope_lib.replay(log, "thompson", drop_invalid=True)
    assert (found.rows.used, found.verdict) == (1980, "better")


@pytest.mark.parametrize(
    ("learner", "said"),
    [
        (Fixed([0.5, 0.6]), "At row 0, the learner gave probabilities that sum to 1.1"),
        (Fixed([1.5, -0.5]), "the least being -0.5"),
        (Fixed([np.nan, 1]), "sum to nan"),
        (Fixed([1]), "for the actions 'A', 'B'. Return"),
        (Fixed("A"), "a dict such as"),
        (Fixed(None), "a dict such as"),
        (Fixed({"a": 1}), "for the actions 'A', 'B'"),
        (Fixed({"C": 1}), "picked 'C', which is not eligible"),
        (Fixed(lambda context, _: context["age"]), "At row 0, the learner raised KeyError"),
        (Fixed(threading.Lock()), "or a function with no arguments"),
        (lambda same=Fixed([1, 0]): same, "Two runs got the same learner"),  # noqa: B008
        (object(), "is no learner"),
        (None, "is no learner"),
        ("epsilon-greedy:2", "a share from 0 to 1"),
        ("thompson:1", "There is no learner"),
        ("absent:learner", "Cannot load"),
    ],
)
def test_a_bad_learner_is_told_why(learner, said):
    with pytest.raises(DataError, match=said):
        ope_lib.replay(
            shop(50).assign(on="A|B"), learner, eligible="on", actions=[*"ABC"], time="time"
        )


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"slate": "id"}, "cannot honour the option 'slate'"),
        ({"policies": {"a": "uniform"}}, "'policies'"),
        ({"row_weight": "id"}, "'row_weight'"),
        ({"reward_file": "r.csv", "horizon": "7d"}, "'horizon'"),
        ({"propensity": "estimate"}, "true propensities"),
        ({"reward": ["reward", "id"]}, "one reward"),
        ({"metrics": {"m": "sum(reward) / sum(id)"}}, "one reward"),
        ({"runs": 0}, "Option 'runs' cannot be 0"),
    ],
)
def test_what_a_replay_cannot_honour_is_refused(options, said):
    with pytest.raises(DataError, match=said):
        ope_lib.replay("absent.csv", "thompson", **options)


def test_no_study_names_a_learner():
    assert "learner" not in Study.model_fields
    shown = inspect.signature(ope_lib.replay).parameters
    assert {"learner", "runs", "features"} <= shown.keys() and "slate" not in shown


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shop().to_csv("log.csv", index=False)
    Path("own.py").write_text(
        "class A:\n"
        "    def probabilities(self, context, actions): return print('hello') or {'A': 1}\n"
        "    def update(self, *step): pass\n"
    )
    line = "replay log.csv --no-track --json --out out --require better --name <b>x --learner"
    assert main([*line.split(), "own.py:A"]) == 4
    assert json.loads(capsys.readouterr().out) == json.loads(Path("out/replay.json").read_text())
    assert Replay.load("out").verdict == "worse"
    assert "&lt;b&gt;x" in (page := Path("out/replay.html").read_text()) and "<b>x" not in page
    assert main([*line.split(), "epsilon-greedy:0.1"]) == 0
    assert main([*line.split(), "thompson", "--propensity", "id"]) == 3
    assert list(Path("out").iterdir()) == []


def test_a_stored_replay_opens_whole():
    path = Path(__file__).parents[1] / "fixtures" / "replay-1" / "replay.json"
    stored, opened = json.loads(path.read_text()), Replay.load(path)
    assert opened.model_dump(mode="json", exclude_unset=True) == stored
    assert "The learning curve" in opened.to_html()
