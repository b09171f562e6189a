import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ope_lib import DataError
from ope_lib.log.formats.decision_logs import HASHED_COLUMNS, NAMED_COLUMNS

BLOCK = "shared |u city=north\n|a blue\n7:-1:0.25 |a red\n"


@pytest.fixture
def parse(read, write):
    return lambda text, **options: read(write("log.vw", text), **options)


def test_cb(parse):
    log = parse("2:-1:0.25 first|u:2 age:3 new |v city=Bonn\n| age:1\n\n1:0.5:0.5 'second | x x\n")
    assert (log.labels("action"), log.labels("id")) == (["2", "1"], ["first", "second"])
    assert (log.numbers("reward"), log.numbers("propensity")) == ([1, -0.5], [0.25, 0.5])
    assert (log.numbers("u.age"), log.numbers("u.new"), log.numbers("x")) == (
        [6, 0],
        [2, 0],
        [0, 2],
    )
    assert log.defaults == {"features": ["u.age", "u.new", "v.city", "x"]}
    assert (log.numbers("decision"), log.skipped) == ([0, 2], {"unlabelled lines": 1})


def test_cb_lines_that_list_their_actions(parse):
    text = "1 3:0:0.5 | x\n2:0:0.25 | x\n"
    assert parse(text).lists("available") == [["1", "3"], ["1", "2", "3"]]
    assert parse(text, actions=[1, 2, 3, 4]).lists("available")[1] == ["1", "2", "3", "4"]
    assert parse(text).defaults["eligible"] == "available"


def test_labels_that_vw_does_not_take_for_labels(parse):
    assert parse("1:1:0.5 | x\n1:1:0 | x\n1:1 | x\n1:1:0.5| x\n").skipped == {
        "lines with a cost but no positive probability": 2,
        "lines whose label touches the bar, which makes it a tag": 1,
    }


@pytest.mark.parametrize("gap", ["\n", "\n\n\n", " \n", " \n\n \n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_cb_adf(parse, gap, newline):
    log = parse(gap.join([BLOCK, "shared |u\n|a x\n", BLOCK]).rstrip().replace("\n", newline))
    assert (log.labels("action"), log.lists("eligible")) == (["red"] * 2, [["blue", "red"]] * 2)
    assert (log.numbers("decision"), log.skipped) == ([0, 2], {"unlabelled blocks": 1})
    assert log.labels("u.city") == ["north"] * 2
    described = log.defaults["action_features"].to_dict("list")
    assert described == {"action": ["blue", "red"], "a.blue": [1, 0], "a.red": [0, 1]}


def test_blocks_of_one_action_do_not_make_a_log_cb(parse):
    log = parse("1:0:1 |a x\n\n1:0:1 |a x\n\n|a x\n1:0:0.5 |a y\n")
    assert log.labels("action") == ["x", "x", "y"]


def test_cb_adf_without_shared_lines_or_features(parse):
    assert parse("A|a x\n1:0:0.5 B|a y\n").labels("action") == ["B"]
    assert parse("|\n1:0:0.5 |\n\n1:0:0.5 |\n|\n").labels("action") == ["1", "0"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("1:0:0.5 | x\n0:0:0.5 | x\n", "line 2.*from 1"),
        ("1:0:0.5 | x\n1:0:NaN | x\n", "line 2.*'NaN'"),
        ("1:0:0.5 | x\n1:0:0.2", "line 2.*no bar"),
        ("1:0:0.5 2:0:0.5 | x\n", "line 1.*more than one"),
        ("2 1:0:0.5 | x\n1 1:0:0.5 | x\n", "line 2.*--eval"),
        (f"{BLOCK}0:0:0.5 |a x\n", "line 4.*already, on line 3"),
        (f"{BLOCK}{BLOCK}", "line 4.*empty line"),
        (f"{BLOCK} \n|a x\n", "line 4.*only spaces"),
        ("ccb shared |u x\nccb action |a x\n", "line 1.*CCB"),
        ("slates shared 0.8 |u x\n", "line 1.*slate"),
        ("ca 185.1:0.6:0.0001 | x\n", "line 1.*continuous"),
    ],
)
def test_refusals_name_the_line(parse, text, says):
    with pytest.raises(DataError, match=f"log.vw, {says}"):
        parse(text)


def test_files_share_their_features_and_numbering(read, write):
    log = read(write("a.vw", "1:0:0.5 | x\n"), write("b.vw", "2:0:0.5 | y:3\n"))
    assert (log.numbers("y"), log.numbers("decision")) == ([0, 3], [0, 1])
    assert log.locate(1) == "b.vw, line 1"
    with pytest.raises(DataError, match="one format"):
        read("a.vw", write("c.vw", BLOCK))


def test_sparse_features_are_bounded(parse):
    log = parse("".join(f"1:0:0.5 | word{row}\n" for row in range(1000)))
    features = log.defaults["features"]
    assert len(features) == NAMED_COLUMNS + HASHED_COLUMNS
    assert set(next(log.batches(features)).matrix(features).sum(axis=1)) == {1}


@pytest.mark.parametrize(
    ("block", "labels"),
    [
        ("0:0:0.5 |a red score:{0}.5\n|a blue score:{0}.25\n\n", ["red", "blue"]),
        ("0:0:0.5 |a red{0}\n|a blue{0}\n\n", ["0", "1"]),
    ],
)
@pytest.mark.parametrize("rows", [200, 5100])
def test_actions_whose_features_never_recur(parse, block, labels, rows):
    assert parse("".join(map(block.format, range(rows)))).lists("eligible") == [labels] * rows


blocks = st.lists(st.sampled_from("abcde"), min_size=2, unique=True).flatmap(
    lambda offered: st.tuples(
        st.just(offered),
        st.integers(0, len(offered) - 1),
        st.floats(-1e6, 1e6),
        st.floats(1e-9, 1),
        st.booleans(),
    )
)


@given(st.lists(blocks, min_size=1, max_size=5), st.integers(0, 9))
def test_what_was_logged_is_read_back(parse, logged, label_id):
    text = ""
    for offered, chosen, cost, propensity, shared in logged:
        lines = [f"|a {name}\n" for name in offered]
        lines[chosen] = f"{label_id}:{cost}:{propensity} {lines[chosen]}"
        text += "shared |u x\n" * shared + "".join(lines) + "\n"
    log = parse(text)
    assert log.lists("eligible") == [offered for offered, *_ in logged]
    assert log.labels("action") == [offered[chosen] for offered, chosen, *_ in logged]
    assert log.numbers("reward") == [-cost for _, _, cost, *_ in logged]
    assert log.numbers("propensity") == [propensity for *_, propensity, _ in logged]


pieces = st.sampled_from([*" |:='^x120", "1:0:0.5 ", "-", "nan", "1e999", "shared ", "²"])
noise = st.lists(pieces, min_size=1, max_size=8).map("".join).filter(str.strip)


@given(st.lists(noise, max_size=20), st.sampled_from(["1:0:0.5 | x\n" * 30, BLOCK]))
def test_every_example_is_a_row_or_is_counted(parse, lines, start):
    if start != BLOCK:
        lines = [line for line in lines if "shared" not in line]
    log = parse("\n\n".join([start, *lines]), drop_invalid=True)
    assert log.rows + sum(log.skipped.values()) == len(lines) + (1 if start == BLOCK else 30)


def test_a_line_may_give_the_costs_of_other_actions(parse):
    log = parse("1:1:0.5 2:2 3:3 | a\n1:1 2:2:0.25 3:3 | b\n")
    assert (log.labels("action"), log.numbers("reward")) == (["1", "2"], [-1, -2])
    assert log.lists("available") == [["1", "2", "3"]] * 2


@pytest.mark.parametrize(
    ("top", "inside"),
    [
        ({"_labelIndex": 1, "_label_Action": 0, "_label_Cost": -3, "_label_Probability": 0.25}, {}),
        ({}, {"_label": "0:-3:0.25"}),
        ({}, {"_label": {"Action": 1, "Cost": -3, "Probability": 0.25}}),
    ],
)
def test_json_with_actions(parse, top, inside):
    unlabelled = {"_multi": [{"drink": "tea"}, {"drink": "latte"}]}
    labelled = {"c": {"age": 3}, "_multi": [{"drink": "tea"}, {"drink": "latte"} | inside]} | top
    log = parse(f"{json.dumps(unlabelled)}\n{json.dumps(labelled)}")
    assert (log.labels("action"), log.numbers("c.age")) == (["drink=latte"], [3])
    assert (log.numbers("reward"), log.numbers("propensity")) == ([3], [0.25])
    assert (log.numbers("decision"), log.skipped) == ([1], {"unlabelled examples": 1})


def test_json_with_numbered_actions_is_a_table_once_its_fields_are_named(parse):
    text = '{"_label_Action":2,"_label_Cost":-3,"_label_Probability":0.25}\n{"_label":"1:4:0.5"}'
    assert (parse(text).labels("action"), parse(text).numbers("reward")) == (["2", "1"], [3, -4])
    assert parse(text, action="_label_Action").labels("_label_Cost") == ["-3", None]
