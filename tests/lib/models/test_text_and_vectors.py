"""Prompts and embeddings as features, and features that are of no use."""

import uuid

import numpy as np
import pandas as pd
import pytest

import ope_lib
from ope_lib.log.table import Batch
from ope_lib.models.encoding import Encoder

ROWS = 1500
TOPICS = {
    " ": [["refund", "invoice", "charge", "payment"], ["crash", "error", "freeze", "update"]],
    "": [["退款", "发票", "收费", "付款"], ["崩溃", "错误", "死机", "更新"]],
}


def skill(feature, topic, **options):
    """The reward is 1 where the action is the row's topic, which only the feature tells."""
    action = np.random.default_rng(1).integers(2, size=len(topic))
    log = pd.DataFrame({"x": feature, "action": action, "reward": 1 * (action == topic)})
    result = ope_lib.evaluate(
        log, policies={"even": "uniform"}, propensity=0.5, features=["x"], folds=2, **options
    )
    assert not any("could not use" in note for note in result.notes)
    return result.metrics["reward"].model.skill


@pytest.mark.parametrize("space", TOPICS)
def test_free_text_is_read(space):
    rng = np.random.default_rng(0)
    topic = rng.integers(2, size=ROWS)
    filler = [f"w{n}" if space else chr(0x4E00 + n) for n in range(300)]
    texts = [
        space.join(
            [*rng.choice(filler, 3), *rng.choice(TOPICS[space][t], 2), *rng.choice(filler, 3)]
        )
        for t in topic
    ]
    assert skill([None, *texts[1:]], topic) > 0.9


def test_a_long_vector_is_read():
    rng = np.random.default_rng(0)
    topic = rng.integers(2, size=ROWS)
    vectors = rng.normal(size=(2, 300))[topic] + 2 * rng.normal(size=(ROWS, 300))
    assert skill([None, *vectors[1:]], topic) > 0.9


@pytest.mark.parametrize(("whole", "columns"), [(False, 64), (True, 300)])
def test_a_long_vector_is_shortened_unless_a_logger_is_fitted_to_it(whole, columns):
    cells = list(np.random.default_rng(0).normal(size=(100, 300)))
    batch = Batch(pd.DataFrame({"x": cells}), np.arange(100))
    assert Encoder.learn([batch], ["x"], whole=whole).values(batch).shape == (100, columns)


def test_features_of_no_use_are_named():
    rng = np.random.default_rng(0)
    features = {
        "blank": None,
        "lists": [[] for _ in range(300)],
        "same": "EU",
        "visit": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(300)],
        "flag": [1, None] * 150,
        "age": rng.normal(size=300),
        "city": rng.choice(["New York", "San Jose"], 300),
    }
    log = pd.DataFrame(features | {"action": [0, 1] * 150, "reward": rng.random(300)})
    result = ope_lib.evaluate(log, policies={"u": "uniform"}, propensity=0.5, features=[*features])
    assert [note.partition("the feature ")[2] for note in result.notes if "not use" in note] == [
        "'blank': it is empty.",
        "'lists': it is empty.",
        "'same': it has only one value.",
        "'visit': its values hardly repeat, as in an id.",
    ]
