"""Every Arrow type in every role gives a result or a DataError, never a crash."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pytest

import ope_lib
from ope_lib import DataError

ROWS = 24
NUMBERS, TEXT, BYTES = [1, 0, 2], ["A", "B", "0.5"], [b"AA", b"\xff\x00", b"01"]
TIMES = [datetime(2026, 3, day) for day in (1, 2, 3)]
DECIMALS = [Decimal(1), Decimal(0), Decimal("0.5")]
LISTS = [[1], [0, 2], []]
CELLS = {
    pa.null(): [None],
    pa.bool_(): [True, False],
    **dict.fromkeys([pa.int8(), pa.uint8(), pa.int32(), pa.int64()], NUMBERS),
    pa.uint64(): [1, 2**64 - 1],
    **{kind: [1.0, 0.5, np.inf] for kind in (pa.float16(), pa.float32(), pa.float64())},
    **dict.fromkeys([pa.decimal32(8, 7), pa.decimal128(38, 9), pa.decimal256(50, 20)], DECIMALS),
    **dict.fromkeys([pa.string(), pa.large_string(), pa.string_view()], TEXT),
    **dict.fromkeys([pa.binary(), pa.binary(2), pa.large_binary(), pa.binary_view()], BYTES),
    **{kind: [date(2026, 3, 1), date(9999, 12, 31)] for kind in (pa.date32(), pa.date64())},
    **{kind: [time(1), time(2, 30)] for kind in (pa.time32("s"), pa.time64("ns"))},
    **dict.fromkeys([pa.timestamp("s"), pa.timestamp("ns", "Asia/Tokyo")], TIMES),
    pa.duration("ms"): [timedelta(1), timedelta(seconds=1)],
    pa.month_day_nano_interval(): [(1, 2, 3), (0, 0, 1)],
    pa.uuid(): [UUID(int=1).bytes, UUID(int=2).bytes],
    pa.json_(): ['{"a": 1}', "[1]"],
    pa.dictionary(pa.int8(), pa.string()): TEXT,
    pa.dictionary(pa.uint16(), pa.int64()): NUMBERS,
    pa.run_end_encoded(pa.int32(), pa.int64()): NUMBERS,
    **{kind(pa.int64()): LISTS for kind in (pa.list_, pa.large_list, pa.list_view)},
    pa.list_(pa.float32(), 2): [[0.5, None], [1, 2]],
    pa.list_(pa.string()): [["A", "B"], ["B", None, "A"]],
    pa.list_(pa.list_(pa.int8())): [[[1], [2]], [[]]],
    pa.list_(pa.struct({"a": pa.int8()})): [[{"a": 1}], []],
    pa.map_(pa.string(), pa.float64()): [[("A", 0.5), ("B", 0.5)], []],
    pa.struct({"a": pa.int8()}): [{"a": 1}, {"a": None}],
}
PYTHON_CELLS = {
    "dicts": [{"A": 1}, {"B": [2]}],
    "lists": [[1, 2], [0.5, 1]],
    "arrays": [np.zeros(2), np.zeros((2, 2))],
    "anything": [{"A"}, ("A", 1), "B", 1, [], b"A", 1j],
}
ROLES = {
    **{
        role: {role: "x"}
        for role in ("action", "reward", "propensity", "id", "unit", "time", "position")
    },
    **{role: {role: "x"} for role in ("eligible", "row_weight")},
    "unused": {},
    "features": {"features": ["x"]},
    "segment": {"segment": ["x"]},
    "embedding": {"embedding": ["x"]},
    "amount": {"action": "x", "continuous": True, "policies": {"new": "always:1"}},
    "slate": {"slate": "x", "position": "slot"},
    "logger": {"logger": "x"},
    "pick": {"policies": {"new": "column:x"}},
    "chance": {"policies": {"new": "logged:x"}},
    "chances": {"policies": {"new": "probs:p_"}},
    "scores": {"policies": {"new": "greedy:p_"}},
    "answer": {"policies": {"new": lambda rows: rows["x"]}},
    "predictions": {"predictions": "p_"},
    "pair features": {"pair_features": ["p_"]},
}
PLAIN = {
    "action": ["A", "B"] * (ROWS // 2),
    "propensity": [0.5] * ROWS,
    "reward": [0, 1, 1] * (ROWS // 3),
    "key": range(ROWS),
    "slot": range(ROWS),
    "p_B": [0.5] * ROWS,
}


def drawn(cells, gaps):
    rng = np.random.default_rng(0)
    pool = [*cells, None] if gaps else cells
    return [pool[place] for place in rng.integers(len(pool), size=ROWS)]


def in_every_role(log, side):
    """`side` makes a table of the odd column, under a name, and of the columns given."""
    roles = ROLES | {
        "action features": {"action_features": side("x", action=["A", "B"])},
        "described action": {"action_features": side("action", size=[1, 2])},
        "late reward": {"id": "key", "reward": "x2", "reward_file": side("x2", key=[0, 1])},
        "reward's id": {"id": "key", "reward": "x2", "reward_file": side("key", x2=[0, 1])},
        "joined pick": {"id": "key", "policies": {"new": side("action", key=range(ROWS))}},
    }
    refused = 0
    for role, options in roles.items():
        try:
            ope_lib.evaluate(log, **{"policies": {"new": "uniform"}} | options)
        except DataError:
            refused += 1
        except Exception as error:
            yield f"{role}: {error!r}"
    assert refused < len(roles), "a column that is not read must do no harm"


@pytest.mark.parametrize("kind", CELLS, ids=str)
def test_an_arrow_type_in_any_role(kind, tmp_path):
    gaps = list(CELLS).index(kind) % 2
    cells = drawn(CELLS[kind], gaps)
    if isinstance(kind, pa.BaseExtensionType):
        column = pa.ExtensionArray.from_storage(kind, pa.array(cells, kind.storage_type))
    else:
        column = pa.array(cells, kind)
    feather.write_feather(pa.table(PLAIN | {"x": column, "p_A": column}), tmp_path / "log.arrow")

    def side(name, **others):
        return pa.table({name: column[: len(*others.values())], **others})

    assert list(in_every_role(tmp_path / "log.arrow", side)) == []


@pytest.mark.parametrize("kind", PYTHON_CELLS)
def test_python_objects_in_any_role(kind):
    column = pd.Series(drawn(PYTHON_CELLS[kind], gaps=True), dtype=object)

    def side(name, **others):
        return pd.DataFrame({name: column[: len(*others.values())], **others})

    assert list(in_every_role(pd.DataFrame(PLAIN).assign(x=column, p_A=column), side)) == []


@pytest.mark.parametrize("role", ["action", "id", "unit", "eligible", "features", "segment"])
def test_a_refusal_names_the_column(role):
    log = pd.DataFrame(PLAIN).assign(x=[{"A": 1}] * ROWS)
    with pytest.raises(DataError, match="'x' holds lists or maps"):
        ope_lib.evaluate(log, policies={"new": "uniform"}, **ROLES[role])
