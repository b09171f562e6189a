import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ope_lib import DataError, evaluate

EVENT = {
    "_label_cost": -1,
    "_label_probability": 0.25,
    "_label_Action": 2,
    "_labelIndex": 1,
    "a": [2, 1],
    "c": {"_multi": [{"_tag": "A"}, {"_tag": "B"}]},
    "p": [0.25, 0.75],
}


def event(*without, **changes):
    return json.dumps(
        {key: value for key, value in (EVENT | changes).items() if key not in without}
    )


@pytest.fixture
def parse(read, write):
    return lambda *lines, **options: read(write("log.json", "\n".join(lines)), **options)


@pytest.mark.parametrize(
    "line",
    [
        event(),
        event(_label_Action=1, a=[1, 2], p=[0.5, 0.5]),
        event("_labelIndex", "_label_probability"),
        event("_labelIndex", "_label_Action", a=[1, 0]),
        event("_label_probability", "p", a=[1, 2], _p=[0.75, 0.25]),
        event("_label_cost", _label_Cost="-1"),
        event(c={"_multi": [{"i": {"id": "A"}}, {"i": {"id": "B"}}]}),
        event(DeferredAction=True, o=[{"v": {"x": 1}}, {"ActionTaken": True}]),
        event(DeferredAction=True, o=[{"DeferredAction": False}]),
        event(_original_label_cost=-1.0000001),
        json.dumps(EVENT, sort_keys=True, indent=2),
    ],
)
def test_one_decision_spelled_many_ways(parse, line):
    log = parse(line)
    assert (log.labels("action"), log.lists("eligible")) == (["B"], [["A", "B"]])
    assert (log.numbers("propensity"), log.numbers("reward")) == ([0.25], [1])
    assert log.notes == ["The log is DSJSON. Its reward is minus its cost."]


@pytest.mark.parametrize("checkpoint", ["[checkpoint 7]", '[{"offset": 7}]', '[{"offset": 7} x'])
def test_lines_that_are_no_decisions(parse, checkpoint):
    dangling = '{"RewardValue":1,"EnqueuedTimeUtc":"2026-03-01T10:00:00Z","EventId":"late"}'
    others = [event(_skipLearn=True), dangling, event("a"), event(DeferredAction=True), '{"_lab']
    log = parse(checkpoint, event(), *others, event(), drop_invalid=True)
    assert log.skipped == {
        "checkpoint lines": 1,
        "events marked _skipLearn": 1,
        "rewards without a decision": 1,
        "events without actions": 1,
        "deferred events that were never activated": 1,
        "malformed lines": 1,
    }
    assert log.numbers("decision") == [0, 2]  # of the others, VW 9.11 predicts for the deferred
    assert log.locate(1) == "log.json, line 8"


def test_sampled_events_are_corrected_once(parse):
    log = parse(event(pdrop=0.5), event(pdrop=0.5, _label_probability=0.125), event())
    assert (log.numbers("weight"), log.numbers("propensity")) == ([2, 2, 1], [0.25] * 3)
    assert log.defaults["row_weight"] == "weight"


def test_an_event_without_a_cost_is_left_to_the_gate(parse):
    rewards = parse(event("_label_cost"), event(_label_cost="NaN")).numbers("reward")
    assert list(map(math.isnan, rewards)) == [True, True]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        (event()[:40], "not whole JSON"),
        (event(pdrop=1), "pdrop"),
        (event(_labelIndex=2), "there are 2"),
        (event(_labelIndex=-1), "there are 2"),
        (event(_label_cost="free"), "_label_cost must be a number"),
        (event("a", _outcomes=[]), "needs '_outcomes'"),
        (event("a", _outcomes=[{"_a": [0], "_p": [1]}] * 2), "slot 2 chose .0., which is not open"),
        (event("a", _label_ca={}), "continuous"),
        (event(_original_label_cost=-5), "_original_label_cost.*apprentice"),
    ],
)
def test_refusals_name_the_line(parse, line, says):
    with pytest.raises(DataError, match=f"log.json, line 2.*{says}"):
        parse(event(), line)


def test_an_apprentice_log_is_read_on_request(parse):
    log = parse(event(_original_label_cost=-5), reward="reward")
    assert (log.numbers("reward"), log.numbers("original_reward")) == ([1], [5])
    assert "apprentice" in log.notes[1]


def test_features(parse):
    actions = [{"_tag": "A", "j": [{"roast": "dark", "rank": rank}]} for rank in (1, 2)]
    context = {"user": [{"city": "Bonn", "age": 30, "_note": "x"}], "reward": 3, "_text": "hi hi"}
    log = parse(
        event(c=context | {"_multi": [actions[0], {"_tag": "B"}]}, EventId="e1"),
        event(c={"v": [4, 5], "_multi": [actions[1], {"_tag": "B"}]}, EventId="e2"),
    )
    assert log.defaults["features"] == ["user.city", "user.age", "_reward", "hi", "v.0", "v.1"]
    assert (log.labels("user.city"), log.numbers("user.age")) == (["Bonn", None], [30, 0])
    assert (log.numbers("hi"), log.numbers("reward")) == ([2, 0], [1, 1])
    described = log.defaults["action_features"].fillna("").to_dict("list")
    assert described == {"action": ["A", "B"], "j.roast": ["dark", ""]}
    assert log.defaults["id"] == "id"


@pytest.mark.parametrize(
    ("actions", "labels"),
    [
        ([{}, {}], ["1", "2"]),
        ([{"a": {"topic": "art"}}, {"a": {"topic": "art"}}], ["topic=art", "topic=art #2"]),
        ([{"_tag": "1", "x": 1}, {"_tag": "1.0", "x": 2}], ["x", "x:2"]),
        ([{"_tag": "A"}, {"_tag": "B"}, {"_tag": "A"}], ["A", "B", "A #2"]),
        ([{"x": "a"}, {"_tag": "chosen", "x": "b"}], ["x=a", "x=b"]),
    ],
)
def test_labels_within_an_event_are_distinct(parse, actions, labels):
    assert parse(event(c={"_multi": actions})).lists("eligible") == [labels]


decisions = st.lists(st.sampled_from(["A", "None", "007", "é|,"]), min_size=1, unique=True).flatmap(
    lambda offered: st.tuples(
        st.just(offered),
        st.permutations(range(len(offered))),
        st.floats(0.001, 1),
        st.floats(-1e6, 1e6),
    )
)


@given(st.lists(decisions, min_size=1, max_size=5), st.booleans())
def test_what_was_logged_is_read_back(parse, logged, sort_keys):
    events = [
        {
            "_label_cost": -reward,
            "_labelIndex": ranking[0],
            "a": [place + 1 for place in ranking],
            "c": {"_multi": [{"_tag": label} for label in offered]},
            "p": [propensity] + [0.0] * (len(offered) - 1),
        }
        for offered, ranking, propensity, reward in logged
    ]
    log = parse(*(json.dumps(one, sort_keys=sort_keys) for one in events))
    assert log.lists("eligible") == [offered for offered, *_ in logged]
    assert log.labels("action") == [offered[ranking[0]] for offered, ranking, *_ in logged]
    assert log.numbers("propensity") == [propensity for *_, propensity, _ in logged]
    assert log.numbers("reward") == [reward for *_, reward in logged]


keys = st.sampled_from(["_multi", "_tag", "_text", "i", "id", "x", "", " ", "ActionTaken"])
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)
fields = st.sampled_from([*EVENT, "pdrop", "o", "DeferredAction", "EventId", "Timestamp"])


@given(st.lists(st.dictionaries(fields, anything, max_size=2), max_size=20))
def test_every_line_is_a_row_or_is_counted(parse, changes):
    log = parse(event(), *(event(**change) for change in changes), drop_invalid=True)
    assert log.rows + sum(log.skipped.values()) == 1 + len(changes)
    assert all(map(list.__contains__, log.lists("eligible"), log.labels("action")))


def test_multi_slot_events_by_hand(write):
    def slots(*filled):
        outcomes = [{"_a": [a], "_p": [p], "_label_cost": -reward} for a, p, reward in filled]
        context = {"_multi": [{"_tag": tag} for tag in "ABC"], "_slots": [{}, {}]}
        return json.dumps({"c": context, "_outcomes": outcomes})

    log = write(
        "log.json", "\n".join([slots((0, 0.5, 1), (2, 0.25, 2)), slots((1, 0.25, 4), (0, 0.5, 0))])
    )
    result = evaluate(log, {"new": "uniform"}, estimators=["rips", "iips"])
    # Uniform has three actions for the first slot and two for the second.
    (a, b), (c, d) = (2 / 3, 2), (4 / 3, 1)
    found = {name: result.policy().estimates[name].point for name in ("ips", "rips", "iips")}
    assert found == pytest.approx(
        {
            "ips": (a * b * 3 + c * d * 4) / 2,
            "rips": (a + a * b * 2 + c * 4) / 2,
            "iips": (a + b * 2 + c * 4) / 2,
        }
    )
    assert (result.rows.units, result.metrics["reward"].baseline.point) == (2, 3.5)


def test_a_slates_actions_count_within_each_slot(write):
    actions = [
        {"_tag": tag, "_slot_id": slot} for tag, slot in zip("ABCDE", [0, 0, 1, 1, 1], strict=True)
    ]
    outcomes = [{"_a": [1, 0], "_p": [0.25, 0.75]}, {"_a": 2, "_p": 0.5}]
    log = write(
        "log.json", json.dumps({"_label_cost": -3, "c": {"_multi": actions}, "_outcomes": outcomes})
    )
    candidates = {"same": lambda rows: rows["position"].map({1: "B", 2: "E"}), "any": "uniform"}
    result = evaluate(log, candidates, estimators="pseudo-inverse")
    assert result.policy("same").estimates["ips"].point == pytest.approx(3 * 4 * 2)
    assert result.policy("any").estimates["pseudo-inverse"].point == pytest.approx(
        3 * (2 + 2 / 3 - 1)
    )


def test_repeated_ids_are_found_though_some_events_have_none(write):
    lines = [event(EventId="e1"), event(), event(_label_cost=0), event(EventId="e1")]
    log, policies = write("log.json", "\n".join(lines)), {"b": "always:B"}
    with pytest.raises(DataError, match="line 4"):
        evaluate(log, policies)
    result = evaluate(log, policies, drop_invalid=True)
    assert result.rows.used == 3
    assert result.policy().estimates["ips"].point == pytest.approx(8 / 3)
