import json
from contextlib import suppress
from datetime import datetime, time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from onbrief.campaign import numbers
from onbrief.campaign.headings import COLUMNS
from onbrief.campaign.rows import rows_of
from onbrief.campaign.sheets import read_sheet
from onbrief.rpc.errors import OnbriefError
from onbrief.v1.optimizer_pb2 import OptimizeRequest
from tests.doubles import swatch

CLEAN = '''id,brief,references,size,max_cost,max_images,deadline
a1,"a red cup, steaming",,300x250,0.5,1000,20s
a2,"café sign that says ""Hi""",ad.png,story,1.25,8,1.5s
'''
SEMICOLONS = '''id;brief;references;size;max_cost;max_images;deadline
a1;a red cup, steaming;;300x250;0,50 €;1.000;20 sec
a2;"café sign that says ""Hi""";ad.png;story;1,25;8;1,5s
'''
HEADINGS, *LINES = CLEAN.splitlines()
TABLE = [
    HEADINGS.split(","),
    ["a1", "a red cup, steaming", None, "300x250", 0.5, 1000, time(second=20)],
    ["a2", 'café sign that says "Hi"', "ad.png", "story", 1.25, 8.0, 1.5],
]
SAVED = {
    "semicolons.csv": SEMICOLONS.encode(),
    "hint.csv": f"sep=;\n{SEMICOLONS}".encode(),
    "tabs.tsv": SEMICOLONS.replace(";", "\t").encode(),
    "mark.csv": CLEAN.encode("utf-8-sig"),
    "unicode.txt": SEMICOLONS.replace(";", "\t").encode("utf-16"),
    "crlf.CSV": CLEAN.replace("\n", "\r\n").encode(),
    "title.csv": f"Brief\nSpring plan; v2,,\n\n{CLEAN}".encode(),
    "gaps.csv": "\n".join(["", HEADINGS, ",,,", LINES[0], " ", HEADINGS, LINES[1], ",,"]).encode(),
    "total.csv": f"{CLEAN},Total:,,,1.75 EUR,1008,".encode(),
    "case.csv": CLEAN.replace(
        HEADINGS, "ID, Brief ,Reference,Ad Size,Max cost (EUR),MAX-IMAGES,Deadline"
    )
    .replace("story", "Story")
    .replace("300x", "300 X ")
    .encode(),
    "lines.jsonl": "\n\n".join(
        json.dumps(dict(zip(TABLE[0], row, strict=True)), default=str) for row in TABLE[1:]
    ).encode(),
}


@pytest.fixture
def read(tmp_path):
    def rows(name, data):
        if isinstance(data, Workbook):
            data.save(tmp_path / name)
        else:
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return rows_of(read_sheet(tmp_path / name), tmp_path, OptimizeRequest())

    (tmp_path / "ad.png").write_bytes(swatch("red"))
    return rows


def workbook(*rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_a_clean_sheet(read):
    first, second = (row.request() for row in read("clean.csv", CLEAN))
    assert (first.brief, first.budget.max_cost, first.budget.max_images) == (
        "a red cup, steaming",
        0.5,
        1000,
    )
    assert (second.brief, second.size, second.labels) == (
        'café sign that says "Hi"',
        "1080x1920",
        {"id": "a2"},
    )
    assert (second.references, second.budget.deadline.ToMilliseconds()) == ([swatch("red")], 1500)


@pytest.mark.parametrize("name", [*SAVED, "book.xlsx"])
def test_however_it_is_saved_it_gives_the_same_requests(read, name):
    saved = SAVED.get(name) or workbook(["Spring plan"], [], *TABLE)
    assert [row.request() for row in read(name, saved)] == [
        row.request() for row in read("a.csv", CLEAN)
    ]


def test_a_sheet_of_briefs_alone_is_not_cut_at_its_commas(read):
    briefs = ["a cup, red", "a dog; wet"]
    assert [row.brief for row in read("a.csv", "\n".join(["Brief", *briefs]))] == briefs


def test_a_merged_cell_is_meant_for_each_row_and_a_formula_needs_its_result(read):
    book = workbook(["brief", "size", "max_images"], ["a", "story"], ["b"], ["c", None, "=2*4"])
    book.active.merge_cells("B2:B3")
    first, second, third = read("a.xlsx", book)
    assert first.request().size == second.request().size == "1080x1920"
    assert "C4 has no result" in third.problem


@pytest.mark.parametrize("brief", ["a red cup", "緑茶"])
def test_a_row_whose_id_is_total_is_no_footer(read, brief):
    assert [row.brief for row in read("a.csv", f"id,brief\nTotal,{brief}")] == [brief]


def test_a_hidden_row_and_a_date_among_deadlines_are_named(read):
    book = workbook(["brief", "deadline"], ["a"], [], ["b", datetime(2030, 1, 1)], ["Total", "2m"])
    book.active.row_dimensions.group(2, 3, hidden=True)
    hidden, dated, brand = read("a.xlsx", book)
    assert ("is hidden" in hidden.problem, "is a date" in dated.problem) == (True, True)
    assert brand.request().brief == "Total"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("x;;;;", "the brief is empty"),
        ("x;a cup;absent.png;;", "cannot read"),
        ("x;a cup;https://example.com/a.png;;", "is a link"),
        ("x;a cup;;huge;", "not a size"),
        ("x;a cup;;;1,250", "could be 1250 or 1.250"),
        ("x;a cup;;;-1", "not a positive number"),
        ("x;a cup;;;1;2", "more cells"),
        ('x;"Hi" on a cup;;;', "stray quotation mark"),
        ("first;a cup;;;", "row 3 has the same id"),
    ],
)
def test_a_bad_row_is_named_by_its_number_and_stops_no_other(read, line, said):
    rows = read("a.csv", f"Plan\nid;brief;references;size;max_cost\nfirst;a\n\n{line}\nlast;b")
    assert [(row.number, bool(row.problem)) for row in rows] == [(3, False), (5, True), (6, False)]
    assert said in rows[1].problem


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("a.csv", "a cup\na dog", "no heading `brief`"),
        ("a.csv", "brief\n", "no rows"),
        ("a.csv", "brief,max image\na,3", "meant to be max_images"),
        ("a.csv", "brief,Brief\na,b", "two columns for brief"),
        ("a.csv", "brief\ncafé".encode("cp1252"), "not UTF-8 at line 2"),
        ("a.xlsx", "brief\na", "not XLSX"),
        ("a.xls", "", "save it as XLSX"),
    ],
)
def test_a_sheet_that_cannot_be_read_says_why(read, name, data, said):
    with pytest.raises(OnbriefError, match=said):
        read(name, data)


@pytest.mark.parametrize(
    ("typed", "number"),
    [
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1 234,5", 1234.5),
        ("0,125", 0.125),
        ("$2", 2),
        ("\uff10\uff0e\uff15", 0.5),
    ],
)
def test_numbers_from_any_country(typed, number):
    assert numbers.decimal(typed, has_decimal_points=False) == number


CELLS = st.text('01.,;"e-:x \t\n|~/\\\0é', max_size=8) | st.text(max_size=5) | st.just("9" * 30)
VALUES = st.recursive(
    CELLS | st.floats() | st.integers() | st.booleans() | st.none(), st.lists, max_leaves=3
)


@given(
    st.lists(st.dictionaries(st.sampled_from(COLUMNS), VALUES, max_size=4), max_size=4),
    st.booleans(),
)
def test_no_sheet_crashes_the_reader(tmp_path_factory, records, as_json):
    path = tmp_path_factory.getbasetemp() / ("fuzz.jsonl" if as_json else "fuzz.csv")
    table = [COLUMNS, *([str(record.get(c, "")) for c in COLUMNS] for record in records)]
    path.write_text("\n".join(map(json.dumps, records) if as_json else map(",".join, table)))
    with suppress(OnbriefError):
        for row in rows_of(read_sheet(path), path.parent, OptimizeRequest()):
            assert row.problem or row.request().brief.strip()


def test_a_brief_in_a_sheet_may_be_as_long_as_any(read):
    [row] = read("a.csv", "brief\n" + "a red cup. " * 1800)
    assert (row.problem, len(row.request().brief)) == ("", 19_799)
