import csv
import io
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ope_lib import DataError
from ope_lib.limits import MAX_COLUMNS, MAX_LINE_BYTES
from ope_lib.log.formats import delimited

HEADER = "action,propensity,reward\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffAction;Propensity;Reward\r\nA;0,25;1,5\r\nB;0,75;2\r\n;;\r\n",
        "Banner decisions, March\n\naction,propensity,reward\nA,0.25,1.5\n\nB,0.75,2",
        "Title,,\n,,\nfrom,1,2\naction,propensity,reward\nA,0.25,1.5\nB,0.75,2\n",
        "sep=;\naction;propensity;reward\nA;0.25;1.5\nB;0.75;2\n",
        'action, propensity, reward\n"A", "0.25", 1.5\nB , 0.75 , 2\n   \n',
        "action|propensity|reward\rA|25%|1.5\rB|75%|2\r\x1a",
        "action,propensity,reward\r\nA,0.25,1.5,\nB,0.75,2,\r\n",
        "action,propensity,reward,\nA,0.25,1.5\nB,0.75,2\n",
        "'action','propensity','reward'\n'A',0.25,1.5\n'B',0.75,2\n",
        f"{HEADER}A,0.25,1.5\n\ufeff{HEADER}B,0.75,2\n",
        "time|action|propensity|reward\n10:30:00|A|0.25|1.5\n10:31:00|B|0.75|2\n",
    ],
)
def test_as_people_save_it(read, write, text):
    log = read(write("log.csv", text))
    assert log.labels("action") == ["A", "B"]
    assert (log.numbers("propensity"), log.numbers("reward")) == ([0.25, 0.75], [1.5, 2])


@pytest.mark.parametrize(
    ("label", "encoding"),
    [
        ("Größer Café crème Rië Mövâ-Foçgönä", "utf-8"),
        ("甭娥疗撮", "utf-8"),
        ("São Paulo", "cp1252"),
        ("€5 – “x”", "cp1252"),
        ("Größer", "utf-16-be"),
    ],
)
def test_encodings(read, write, label, encoding):
    assert read(write("log.csv", f"{HEADER}{label},1,1\n", encoding)).labels("action") == [label]


def test_a_late_letter_in_another_encoding_is_named(read, write):
    write("log.csv", HEADER + "A,0.5,1\n" * 140_000 + "Größer,0.5,1\n", "cp1252")
    with pytest.raises(DataError, match="--encoding"):
        read("log.csv")
    assert read("log.csv", encoding="cp1252").labels("action")[-1] == "Größer"


def test_rows_that_look_like_comments_or_quotes_are_rows(read, write):
    log = read(write("log.csv", f"{HEADER}#1,1,1\n'90s,1,1\nkids',1,1\n5\" disk,1,1\n"))
    assert log.labels("action") == ["#1", "'90s", "kids'", '5" disk']


@pytest.mark.parametrize("header", ["action,open", "shown,open"])
def test_a_column_of_lists_does_not_pass_for_the_table(read, write, header):
    log = read(write("log.csv", f"{header}\nA,A|B|C|D\nB,A|B|C|D\n"))
    assert log.lists("open") == [list("ABCD")] * 2


def test_backslash_escapes(read, write):
    log = read(write("log.csv", f'{HEADER}"a \\"big\\", red one",1,1\n'))
    assert log.labels("action") == ['a "big", red one']
    log = read(write("log.csv", f'{HEADER}",\\",1,\n",1",1,\n'))
    assert log.labels("action") == [",\\", ",1"]


def test_skipped_lines_are_counted(read, write):
    log = read(write("log.csv", f"Title\n\n{HEADER}A,1,1\n{HEADER}B,1\nC,1,1\n"), drop_invalid=True)
    assert log.labels("action") == ["A", "C"]
    assert log.locate(1) == "log.csv, line 7"
    kinds = ["lines above the header", "repeats of the header", "malformed lines"]
    assert log.skipped == dict.fromkeys(kinds, 1)


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("A,1\nB,1,1\n", 2),
        ("A,0,5,1\nB,0,5,1\nC,0,5,1\n", 2),
        ('"A\nB",1,1\n\n\nC,1', 6),
        ("A,1,1\n" * 70_000 + "B,1,1,1\n", 70_002),
    ],
    ids=["short", "all long", "cut", "late"],
)
def test_a_ragged_line_is_named(read, write, body, line):
    with pytest.raises(DataError, match=f"log.csv, line {line}: the header has 3 cells"):
        read(write("log.csv", HEADER + body))


@pytest.mark.parametrize("last", ["D", '"D"'])
def test_an_open_quote_never_swallows_rows(read, write, last):
    write("log.csv", f'{HEADER}A,1,1\nB,1,"1\nC,1,1\n{last},1,1\n')
    with pytest.raises(DataError, match="line 3: a quotation mark"):
        read("log.csv", drop_invalid=True)


@pytest.mark.parametrize(
    ("body", "options", "reward"),
    [
        ("A;0,5;1.234", {}, 1234),
        ("A;0,5;1,234", {}, 1.234),
        ("A;0.5;1,234", {}, 1234),
        ("A;0.5;1.234", {}, 1.234),
        ("A;1;1,234", {}, math.nan),
        ("A;1;1.234", {}, math.nan),
        ("A;1;1,234", {"decimal": ","}, 1.234),
        ("1,2;0.5;1.234", {}, 1.234),
    ],
)
def test_the_file_shows_its_decimal_mark(read, write, body, options, reward):
    log = read(write("log.csv", f"action;propensity;reward\n{body}\n"), **options)
    assert log.numbers("reward") == pytest.approx([reward], nan_ok=True)


def test_tabs_leave_a_thousand_open_as_semicolons_do(read, write):
    write("log.tsv", "action\treward\nA\t1.234\nB\t950\n")
    assert read("log.tsv").numbers("reward") == pytest.approx([math.nan, 950], nan_ok=True)
    assert read("log.tsv", decimal=",").numbers("reward") == [1234, 950]


@pytest.mark.parametrize("text", ["0,21,4\n0,7,2\n", "e1,A,web,0.5,yes\n", "A,1,1\nB,1,0\n"])
def test_a_log_without_a_header_is_told_so(read, write, text):
    with pytest.raises(DataError, match="no header"):
        read(write("log.csv", text))


def test_headers(read, write):
    assert (read(write("a.csv", HEADER)).columns, read("a.csv").parts) == (
        HEADER[:-1].split(","),
        [],
    )
    assert read(write("b.csv", ",action\n0,A\n")).columns == ["Unnamed: 0", "action"]
    assert read(write("c.csv", "id,0,1\n5,1,0\n"), is_log=False).columns == ["id", "0", "1"]
    with pytest.raises(DataError, match="named 'reward'"):
        read(write("d.csv", "reward,action,reward\n1,A,0\n"))


def test_tables_near_the_limits(read, write):
    wide = ",".join(f"c{place}" for place in range(5000)) + "\n" + "1," * 4999 + "2\n"
    assert read(write("wide.csv", wide)).numbers("c4999") == [2]
    long = HEADER + "A,1,1\n" * 300 + "A" * (MAX_LINE_BYTES - 10) + ",1,2\n"
    assert read(write("long.csv", long)).numbers("reward")[-1] == 2


def test_blocks_end_between_records(read, write, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 13)
    log = read(write("log.csv", HEADER + '"A\nB",1,1\n\nC,1,1\n' * 20 + "\n" * 80))
    assert log.labels("action") == ["A\nB", "C"] * 20
    assert log.locate(39) == "log.csv, line 81"


def test_limits(read, write):
    with pytest.raises(DataError, match="limit is 25,000"):
        read(write("wide.csv", ",".join(map(str, range(MAX_COLUMNS + 1)))))
    with pytest.raises(DataError, match="line 302 is longer"):
        read(write("long.csv", HEADER + "A,1,1\n" * 300 + "A" * MAX_LINE_BYTES + ",1,1\n"))


cells = st.text("ab1é,;\t|'\"\\\n #", max_size=5)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=6), st.sampled_from(",;\t"))
def test_what_a_csv_writer_wrote_is_read_back(read, write, rows, delimiter):
    text, lines = io.StringIO(), []
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(["action", "reward", "note"])
    for action, note in rows:
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerow([action, 1, note])
    log = read(write("log.csv", text.getvalue()))
    assert log.labels("action") == [action.strip() or None for action, _ in rows]
    assert log.labels("note") == [note.strip() or None for _, note in rows]
    assert log.locate(len(rows) - 1) == f"log.csv, line {lines[-1]}"
