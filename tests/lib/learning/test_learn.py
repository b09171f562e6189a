import inspect
import json
import sqlite3
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.neighbors import KNeighborsRegressor

import ope_lib
from ope_lib import DataError
from ope_lib.history.admission import EmptyWindow
from ope_lib.learning.budget import Costed, spend_of, within
from ope_lib.learning.storage import PARTS, named, policy_json
from tests.nights import midnight, night, run, trend, write_night, write_study

FIXTURES = Path(__file__).parents[2] / "fixtures" / "policy-1"
FEATURES = ["x", "zone"]


def mail_log(rows=4000, seed=0, effect=lambda x: 2 * x - 0.6, noise=0.3):
    """By default, mail helps above x = 0.3, and more so the higher x is."""
    rng = np.random.default_rng(seed)
    x, mailed = rng.random(rows), rng.random(rows) < 0.5
    return pd.DataFrame(
        {
            "x": x,
            "zone": rng.choice(["city", "o'farm"], rows),
            "action": np.where(mailed, "mail", "none"),
            "propensity": 0.5,
            "reward": mailed * effect(x) + noise * rng.normal(size=rows),
        }
    )


FRESH = mail_log(5000, seed=99)


def learn(log=None, **options):
    quick = {"features": FEATURES, "reward_model": "linear", "folds": 2}
    return ope_lib.learn(mail_log() if log is None else log, **quick | options)


def mailed(learned, frame=FRESH):
    return learned.policy.predict_proba(frame)["mail"].to_numpy()


@pytest.mark.parametrize("policy_class", ["auto", "tree:1", "greedy", KNeighborsRegressor(100)])
def test_each_class_finds_whom_to_mail_and_claims_its_true_value(policy_class):
    learned = learn(policy_class=policy_class)
    claim, share = learned.result.policy("learned"), mailed(learned)
    assert np.mean(share == (FRESH.x > 0.3)) > 0.93
    assert claim.value.low < np.mean(share * (2 * FRESH.x - 0.6)) < claim.value.high
    assert claim.verdict == "better"
    assert claim.versus["best action"].low > 0
    assert learned.result.learning.best_action == "mail"
    assert (learned.result.rows.used, learned.result.learning.rows) == (1000, 3000)


def test_a_forest_that_recalls_pure_noise_is_not_called_better():
    for seed in range(3):
        log = mail_log(600, seed, effect=np.zeros_like)
        learned = learn(log, policy_class=RandomForestRegressor(10))
        assert learned.result.policy("learned").verdict == "inconclusive"


def test_held_out_units_have_no_part_in_the_policy():
    log = mail_log(2000).assign(user_id=np.arange(2000) // 5)
    seen = []

    def spy(frame):
        seen.append(frame.index)
        return ["mail"] * len(frame)

    options = {"cost": {"mail": 1}, "budget": 0.3}
    first = learn(log, policies={"spy": spy}, **options)
    held = log.index.isin(seen[-1])
    assert held.sum() == 500
    assert not set(log.user_id[held]) & set(log.user_id[~held])
    log.loc[held, ["x", "zone", "reward"]] = [0.5, "moon", 7.0]
    policies = first.policy, learn(log, **options).policy
    assert len({policy_json(replace(each, learned_from=None)) for each in policies}) == 1


def test_one_action_is_kept_where_it_suits_everyone():
    learned = learn(mail_log(effect=np.ones_like))
    assert set(learned.policy.predict(FRESH)) == {"mail"}
    assert "Personalising does not pay" in str(learned)


def test_lower_is_better_turns_the_policy_round():
    learned = learn(lower_is_better="reward")
    assert np.mean(mailed(learned) == (FRESH.x < 0.3)) > 0.93
    assert learned.result.policy("learned").verdict == "better"


def test_the_hull_is_walked_to_the_two_plans_around_the_budget():
    plans = [
        Costed("a", 0, 0),
        Costed("b", 3, 1),
        Costed("c", 3.2, 2),
        Costed("d", 5, 3),
        Costed("e", 5.1, 5),
    ]
    mix = within(1.5, lambda price: max(plans, key=lambda p: p.value - price * p.spend), 1e6)
    assert [(share, plan.rule) for share, plan in mix] == [(0.75, "b"), (0.25, "d")]
    assert spend_of(mix) == 1.5


@pytest.mark.parametrize(
    "policy_class", ["auto", "tree:2", "score:x", RandomForestRegressor(10, max_depth=3)]
)
def test_a_budget_goes_to_those_who_gain_most(policy_class):
    learned = learn(policy_class=policy_class, cost={"mail": 0.1}, budget=0.02)
    share, found = mailed(learned), learned.result.learning
    assert share.mean() == pytest.approx(0.2, abs=0.035)
    assert np.average(FRESH.x, weights=share) > 0.85
    assert found.spend["random"].point == pytest.approx(0.02, rel=0.1)
    assert found.best_action == "none"
    lead = learned.result.policy("learned").versus["random"]
    assert lead.low < 0.2 * (1.2 - 0.4) < lead.high
    for point in found.curve[1:6]:
        top = point.spend / 0.1
        assert point.gain.point == pytest.approx(top * (1.4 - top), abs=0.06)
        assert point.at_random == pytest.approx(top * 0.4, abs=0.04)


@pytest.mark.parametrize("policy_class", ["tree:1", "greedy", "score:x"])
@pytest.mark.parametrize(("budget", "explore"), [(None, 0), (5, 0.1), (0.3, 0), (0.3, 0.2)])
def test_the_saved_policy_is_the_one_that_was_judged(policy_class, budget, explore, tmp_path):
    log = mail_log(800).replace({"none": "hold"})
    log["at"] = pd.date_range("2026-03-01", periods=800, freq="min")
    options = {
        "cost": {"mail": 1},
        "budget": budget,
        "explore": explore,
        "policy_class": policy_class,
    }
    learned = learn(log, time="at", split="time", **options)
    learned.save(tmp_path)
    held, table = log[600:], ope_lib.load_policy(tmp_path).predict_proba(log[600:])
    weight = np.where(held.action == "mail", table["mail"], table["hold"]) / 0.5
    ips = learned.result.policy("learned").estimates["ips"].point
    assert ips == pytest.approx(np.mean(weight * held.reward))


def test_random_targeting_spends_the_same_on_the_rows_that_judge_it():
    log = mail_log(effect=lambda x: 0 * x + 100)
    learned = learn(
        log, features=[], policy_class="score:x", cost={"mail": 1}, budget=0.4, holdout=0.95
    )
    found, lead = learned.result.learning, learned.result.policy("learned").versus["random"]
    assert found.spend["random"].point == pytest.approx(found.spend["learned"].point)
    assert lead.point == pytest.approx(0, abs=0.05)
    assert [point.over_random.point for point in found.curve] == pytest.approx([0] * 11, abs=0.05)


def test_a_served_policy_is_learned_again_and_judged_on_later_windows(tmp_path):
    for day in range(4):
        write_night(tmp_path, night(day))
    options = {"features": "age", "reward_model": "linear", "schedule": "0 3 * * *"}
    served = write_study(tmp_path, policies={"new": "learned:p"}, relearn="0 9 * * 1", **options)
    ope_lib.learn(study=served.study, end="2026-03-02").save(served.relearned)
    with pytest.raises(EmptyWindow):
        run(served, 0)
    run(served, 1, 2)
    assert len(trend(served).series[0].points) == 2
    again = ope_lib.learn(study=served.relearning(midnight(4)))
    assert again.result.rows.used + again.result.learning.rows == 3 * 600
    again.save(served.relearned)
    run(served, 3)
    assert len(trend(served).series[0].points) == 1


def test_a_policy_that_overspends_on_later_rows_is_not_called_better():
    log = (
        mail_log().sort_values("x").assign(at=pd.date_range("2026-03-01", periods=4000, freq="ms"))
    )
    learned = learn(log, time="at", split="time", cost={"mail": 1}, budget=0.2)
    assert learned.result.learning.spend["learned"].point == pytest.approx(1, abs=0.1)
    assert learned.result.policy("learned").lift.low > 0
    assert learned.result.policy("learned").verdict == "inconclusive"


def test_a_greedy_policy_is_sketched_as_a_tree():
    found = learn(policy_class="greedy").result.learning
    assert found.likeness > 0.98
    assert sum(line.share for line in found.sketch if line.action == "mail") == pytest.approx(
        0.7, abs=0.05
    )


def test_a_budget_randomises_where_rows_are_alike():
    log = mail_log(effect=np.ones_like)
    learned = learn(log, features="zone", policy_class="tree:0", cost={"mail": 2}, budget=0.5)
    assert mailed(learned) == pytest.approx(0.25)
    assert learned.policy.to_sql() is None


def test_costs_by_row_favour_the_cheap_rows():
    def priced(log):
        return log.assign(cost_mail=np.where(log.zone == "city", 1, 4))

    learned = learn(priced(mail_log(effect=np.ones_like)), cost="cost_", budget=0.45)
    share = mailed(learned, priced(FRESH))
    assert share[FRESH.zone == "city"].mean() == pytest.approx(0.9, abs=0.05)
    assert share[FRESH.zone != "city"].mean() == 0


def test_exploration_is_paid_for_and_gives_its_propensity():
    learned = learn(policy_class="greedy", cost={"mail": 1}, budget=0.3, explore=0.2)
    decided = learned.policy.decide(FRESH, seed=0)
    assert np.mean(decided.action == "mail") == pytest.approx(0.3, abs=0.03)
    assert set(decided.propensity[FRESH.x.round(1) == 0].round(9)) == {0.1, 0.9}
    assert np.mean(1 / decided.propensity) == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("policy_class", ["tree:1", "greedy"])
def test_only_eligible_actions_are_taken(policy_class):
    def offered(log):
        closed = log.zone == "city"
        log.loc[closed, ["action", "propensity", "reward"]] = ["none", 1.0, 0.0]
        return log.assign(open=np.where(closed, "none", "mail|none"))

    learned = learn(offered(mail_log()), eligible="open", policy_class=policy_class, explore=0.1)
    share = mailed(learned, offered(FRESH.copy()))
    assert share[FRESH.zone == "city"].max() == 0
    assert share[(FRESH.zone != "city") & (FRESH.x > 0.5)] == pytest.approx(0.95)
    assert learned.policy.to_sql() is None


def test_the_policy_stays_with_production_where_an_action_was_never_tried():
    log = mail_log(effect=lambda x: 0.2 * x, noise=1)
    untried = log.x > 0.5
    log.loc[untried, ["action", "propensity"]] = ["none", 1.0]
    log.loc[untried, "reward"] = np.random.default_rng(1).normal(size=untried.sum())
    assert mailed(learn(log, policy_class="greedy"))[FRESH.x > 0.6].max() == 0


def test_row_weights_decide_which_action_is_best():
    log = mail_log(effect=lambda x: np.where(x > 0.8, 1, -1))
    log["stands_for"] = np.where(log.x > 0.8, 20, 1)
    assert learn(log, policy_class="tree:0").result.learning.best_action == "none"
    weighted = learn(log, policy_class="tree:0", row_weight="stands_for")
    assert weighted.result.learning.best_action == "mail"


def test_a_guardrail_holds_the_verdict_back():
    log = mail_log().assign(complaints=lambda log: (log.action == "mail") * 1.0)
    learned = learn(
        log,
        reward=["complaints", "reward"],
        guardrails=["complaints"],
        lower_is_better="complaints",
    )
    assert learned.result.policy("learned").verdict == "inconclusive"
    assert learned.result.policy("learned", "complaints").verdict == "worse"


def test_profit_is_a_metric_and_propensities_may_be_estimated():
    costs = pd.DataFrame({"action": ["mail", "none"], "price": [0.8, 0]})
    learned = learn(
        metrics={"profit": "reward - price"}, action_features=costs, propensity="estimate"
    )
    assert np.mean(mailed(learned) == (FRESH.x > 0.7)) > 0.93


def test_rows_of_counts_are_learned_from():
    log = pd.DataFrame({"zone": list("aabb"), "action": ["mail", "none"] * 2, "sent": 1000})
    log["reward"] = [300, 100, 100, 300]
    learned = learn(log, features="zone", trials="sent", propensity="uniform")
    assert learned.policy.predict(log).tolist() == ["mail", "mail", "none", "none"]
    assert learned.result.policy("learned").value.point == pytest.approx(0.3, abs=0.05)


def test_pair_features_are_read_again_for_new_rows(tmp_path):
    def paired(log):
        return log.assign(fit_mail=log.x, fit_none=0.5).drop(columns="x")

    log = paired(mail_log(effect=lambda x: x - 0.5, noise=0.1))
    learn(log, features="zone", pair_features="fit_").save(tmp_path)
    chosen = ope_lib.load_policy(tmp_path).predict(paired(FRESH))
    assert np.mean((chosen == "mail") == (FRESH.x > 0.5)) > 0.95


def test_no_split_names_one_person():
    log = mail_log(effect=np.zeros_like).assign(user_id=np.arange(4000) // 100)
    log["zone"] = "person " + log.user_id.astype(str)
    log.loc[(log.user_id < 4) & (log.action == "mail"), "reward"] += 50
    assert "person" not in learn(log, policy_class="tree:2").result.to_json().replace(
        "personal", ""
    )


def test_a_saved_tree_has_sql_that_picks_what_python_picks(tmp_path):
    log = mail_log(effect=lambda x: x - 0.5)
    log["reward"] *= np.where(log.zone == "city", 1, -1)
    learned = learn(log, policy_class="tree:2", cost={"mail": 1}, budget=0.4)
    learned.save(tmp_path)
    with sqlite3.connect(":memory:") as database:
        FRESH.to_sql("log", database)
        picked = database.execute(f"SELECT {(tmp_path / 'policy.sql').read_text()} FROM log")
        assert [action for (action,) in picked] == ope_lib.load_policy(tmp_path).predict(
            FRESH
        ).tolist()
    assert "└─ " in (tmp_path / "report.html").read_text()
    learn(policy_class="greedy").save(tmp_path)
    assert not (tmp_path / "policy.sql").exists()


def rich_log(seed):
    """Enough of everything that each kind of feature and each part of the model is fitted."""
    rng = np.random.default_rng(seed)
    log, points = mail_log(1500, seed), rng.normal(size=(1500, 3))
    likely = np.where(points[:, 0] > 0, 0.98, 0.5)
    mail = rng.random(1500) < likely
    return log.assign(
        point=points.tolist(),
        tags=[["a", "b"][: 1 + i % 2] for i in range(1500)],
        size=rng.choice(["38", "40", "XL"], 1500),
        kind=pd.Categorical(rng.choice(["p", "q"], 1500)),
        note=[f"asks about item {i} of {'shoes' if i % 2 else 'hats'}" for i in range(1500)],
        action=np.where(mail, "mail", "none"),
        propensity=np.where(mail, likely, 1 - likely),
        reward=1.0 * (mail == (points[:, 1] * points[:, 2] > 0)),
    )


@pytest.mark.parametrize(
    "model", ["auto", "boosting", KNeighborsRegressor(), RandomForestRegressor(3)]
)
def test_any_model_loads_as_it_was_saved(model, tmp_path):
    features = ["point", "tags", "size", "kind", *["note"] * (model == "boosting")]
    learned = learn(rich_log(0), features=features, policy_class="greedy", reward_model=model)
    learned.save(tmp_path)
    fresh = rich_log(1)
    assert 0.1 < mailed(learned, fresh).mean() < 0.95
    assert (ope_lib.load_policy(tmp_path).predict(fresh) == learned.policy.predict(fresh)).all()


@pytest.mark.parametrize("name", ["tree", "greedy"])
def test_policies_of_format_1_still_load(name):
    rows = pd.DataFrame({"x": [0.05, 0.95, 0.95], "zone": ["city", "city", "o'farm"]})
    table = ope_lib.load_policy(FIXTURES / f"{name}.json").predict_proba(rows)
    assert table["mail"].tolist() == pytest.approx([0.05, 0.95, 0.95])


def test_a_stored_model_of_the_logger_still_predicts():
    """Production mailed 30% at the lowest x, and nearly all at the highest."""
    policy = ope_lib.load_policy(FIXTURES.with_name("policy-1-multinomial"))
    logger = policy.rules.scores.caution.logger
    assert logger.predict(np.array([[0.05], [0.95]]))[:, 0] == pytest.approx([0.3, 1], abs=0.08)
    assert policy.predict(pd.DataFrame({"x": [0.05, 0.95]})).tolist() == ["none", "mail"]


def test_every_part_that_format_1_may_hold_still_takes_its_fields():
    for name, stored in json.loads((FIXTURES / "parts.json").read_text()).items():
        assert name in PARTS
        inspect.signature(named(name)).bind(**dict.fromkeys(stored))


@pytest.mark.parametrize(
    "policy",
    [{"function": "os:getcwd"}, {"pathlib:Path": {}}, {"ope_lib.models.reward:partial": {}}, 3],
)
def test_a_file_can_name_nothing_but_parts_of_models(policy, tmp_path):
    (tmp_path / "policy.json").write_text(json.dumps({"ope_policy": 1, "policy": policy}))
    with pytest.raises(DataError, match="is not a policy"):
        ope_lib.load_policy(tmp_path)


def test_a_learned_candidate_is_judged_only_on_later_rows(tmp_path):
    log = mail_log().assign(at=pd.date_range("2026-03-01", periods=4000, freq="min"))
    learned = learn(log[:3000], time="at")
    learned.save(tmp_path)
    for given in (f"learned:{tmp_path}", learned.policy):
        result = ope_lib.evaluate(log, {"new": given}, time="at")
        assert (result.rows.used, result.policy().verdict) == (1000, "better")
    with pytest.raises(DataError, match="Pass --time at"):
        ope_lib.evaluate(log[::-1], {"new": learned.policy})
    log, timed = log.drop(columns="at"), log
    assert "no time tells" in ope_lib.evaluate(log[3000:], {"new": learned.policy}).notes[0]
    log.to_csv(tmp_path / "grown.csv", index=False)
    with pytest.raises(DataError, match="learned from this log"):
        ope_lib.evaluate(tmp_path / "grown.csv", {"new": f"epsilon-greedy:0.1:learned:{tmp_path}"})
    stated = ope_lib.evaluate(timed, {"a": "uniform"}, time="at", trained_until={"a": "2026-03-02"})
    assert stated.rows.used == 4000 - 24 * 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"continuous": True}, "not for continuous"),
        ({"policy_class": "forest"}, "no policy class 'forest'"),
        ({"budget": 1}, "needs the actions' costs"),
        ({"cost": {"mial": 1}}, "Did you mean 'mail'"),
        ({"cost": {"mail": -1}}, "0 or more"),
        ({"cost": {"mail": "reward"}}, "not known until"),
        ({"cost": {"mail": "zone"}}, "Column 'zone' holds"),
        ({"cost": {"mail": 1}, "budget": 0.1, "explore": 0.5}, "cheapest policy costs 0.25"),
        ({"cost": {"mail": "paid"}}, "holds what was paid"),
        ({"guardrails": ["reward"]}, "is a guardrail"),
        ({"features": []}, "--features"),
        ({"metrics": {"mean": "sum(reward) / count()"}}, "a value of each row"),
        ({"policies": {"random": "uniform"}}, "is taken"),
        ({"unit": "zone"}, "too few"),
    ],
)
def test_what_cannot_be_learned_is_refused(options, message):
    with pytest.raises(DataError, match=message):
        learn(mail_log(200).assign(paid=lambda log: log.action == "mail"), **options)


def test_only_learn_shows_its_options():
    assert "budget" in inspect.signature(ope_lib.learn).parameters
    assert "budget" not in inspect.signature(ope_lib.evaluate).parameters


def test_a_score_ranks_rows_alike_whichever_other_actions_they_may_take():
    log = mail_log(1500)
    log.loc[::7, "action"] = "call"
    log["open"] = np.where((log.action == "call") | (log.index % 2), "none|mail|call", "none|mail")
    cost = {"none": 0.5, "mail": 1, "call": 2}
    learned = learn(log, policy_class="score:x", cost=cost, budget=0.7, eligible="open")
    narrow, wide = (mailed(learned, FRESH.assign(open=each)) for each in log.open.unique())
    assert narrow == pytest.approx(wide)
    assert narrow.mean() == pytest.approx(0.4, abs=0.05)


def test_a_row_dated_at_the_end_of_time_is_no_obstacle():
    log = mail_log(400).assign(at=["9999-12-31 23:59:59.9999"] + ["2026-03-01"] * 399)
    assert learn(log, time="at", policy_class="tree:1").policy.trained_until.startswith("9999-12")


def test_the_two_parts_of_a_log_of_counts_add_up_to_its_trials(monkeypatch):
    monkeypatch.setattr("ope_lib.log.trials.MOST_PIECES", 2000)
    log = mail_log(400).assign(shown=100, reward=lambda f: 20 + (10 * f.reward).round())
    rows = learn(log, trials="shown", policy_class="tree:1", unit="none").result.rows
    assert rows.used + rows.left_out["kept for learning"] == 40_000
    assert rows.units == rows.used
