"""Lists of any length, and shares that are spread evenly, against the same policy written out."""

import numpy as np
import pandas as pd
import pytest

import ope_lib
from ope_lib.log.labels import Labels
from ope_lib.log.lists import Lists
from ope_lib.policies.action_dist import ActionDist
from ope_lib.policies.source import ActionValues
from ope_lib.scoring.predictions import predict_under

ROWS, ACTIONS = 1500, 40


@pytest.fixture(scope="module")
def world():
    """A log, a table of a few scores for most rows and many for some, and each row's best."""
    random = np.random.default_rng(0)
    action, best = random.integers(ACTIONS, size=(2, ROWS))
    action = np.where(random.random(ROWS) < 0.3, best, action)
    log = pd.DataFrame({"id": range(ROWS), "action": action, "kind": best % 3, "x": best / 7})
    log["x"] += random.normal(size=ROWS)
    log["propensity"] = 0.7 / ACTIONS + 0.3 * (action == best)
    log["reward"] = random.binomial(1, 0.1 + 0.1 * log.kind + 0.5 * (action == best))
    sizes = random.choice([1, 3, ACTIONS], ROWS, p=[0.5, 0.49, 0.01])
    entries = [(i, (best[i] + n) % ACTIONS, -n) for i in range(ROWS) for n in range(sizes[i])]
    return log, pd.DataFrame(entries, columns=["id", "action", "score"]), np.eye(ACTIONS)[best]


@pytest.mark.parametrize("features", [[], ["kind"], ["x"]])
def test_a_spread_share_scores_as_if_it_were_written_out(world, features, tmp_path):
    log, scores, best = world
    scores.to_csv(path := tmp_path / "scores.csv", index=False)
    short = {"even": "uniform", "near": f"epsilon-greedy:0.2:file:{path}"}
    short["mixed"] = "mix:even=0.5,near=0.5"
    shares = {"even": 1, "near": 0.2, "mixed": 0.6}
    full = {name: (1 - share) * best + share / ACTIONS for name, share in shares.items()}
    found, wanted = (
        ope_lib.scores(log, each, id="id", features=features) for each in (short, full)
    )
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-9)


@pytest.mark.parametrize("rule", ["greedy", "epsilon-greedy:0.3", "softmax:0.5"])
@pytest.mark.parametrize(("epsilon", "eligible"), [(0.2, None), (1, None), (0.2, "open")])
def test_a_rule_that_explores_can_give_the_scores_of_another(rule, epsilon, eligible):
    log = pd.DataFrame({"action": [0, 1, 2] * 3, "pick": np.repeat([0, 1, 2], 3), "open": "0|1|2"})
    log = log.assign(propensity=1 / 3, reward=np.arange(9.0))
    inner = pd.DataFrame((1 - epsilon) * np.eye(3)[log.pick] + epsilon / 3).add_prefix("p_")
    found, wanted = (
        ope_lib.scores(log.join(inner), {"new": f"{rule}:{scores}"}, eligible=eligible)
        for scores in (f"epsilon-greedy:{epsilon}:column:pick", "p_")
    )
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-9)


def test_a_long_list_pads_no_other():
    lists = Lists.of(pd.Series(["a|b|a", "|".join(map(str, range(4000))), None, "b"]))
    assert lists.sizes.tolist() == [2, 4000, 0, 1]
    assert len(lists.codes) == 4003
    asked = Labels(np.arange(3)[None], pd.Index(["b", "3999", "z"]))
    assert lists.holds(asked, np.arange(4)[:, None]).nonzero()[0].tolist() == [0, 1, 3]


def test_predictions_are_asked_only_for_what_rows_list():
    sizes = np.append(np.full(999, 2), 4000)
    rows, codes = np.arange(1000).repeat(sizes), np.concatenate(list(map(np.arange, sizes)))
    names = pd.Index(map(str, range(4000)))
    answer = ActionValues.listed(rows, Labels(codes, names), 1 / sizes[rows], 1000)
    dist, asked = ActionDist(answer, codes, codes[:0], np.ones(1000), 1 / sizes), []

    def predict(rows, actions):
        asked.append(np.zeros((1000, 1))[rows] + actions)
        return asked[-1]

    logged, support = np.zeros(1000, np.int64), np.ones(4000, bool)
    found = predict_under([(None, predict)], {"new": dist}, logged, support, None)["new"]
    assert found.q_target == pytest.approx((sizes - 1) / 2)
    assert sum(table.size for table in asked) == 999 * 3 + 4000


def test_draws_and_marginals_count_the_spread_share():
    names, first = pd.Index(list("abcd")), np.zeros(1000, np.int64)
    chosen = ActionValues.single(Labels(first + 3, names), np.full(1000, 0.6))
    answer = ActionValues(chosen.actions, chosen.values, even=np.full(1000, 0.1), among=names)
    dist = ActionDist(answer, first + 3, np.arange(4), np.ones(1000), np.full(1000, 0.1))
    assert np.bincount(dist.draw((np.arange(1000) + 0.5) / 1000)).tolist() == [100, 100, 100, 700]
    assert dist.marginal(np.array([0, 1, 1, 0]), first) == pytest.approx(0.8)
