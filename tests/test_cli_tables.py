"""Tables as spreadsheets and people save them give the same numbers, or an error that says why."""

import csv
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from manifold_convres.io._files import read_table, write_table
from manifold_convres.io._numbers import parse_columns
from manifold_convres.io._table import Field

CLEAN = "name,lon,lat,höhe\nZürich,8.54,47.37,1408.5\nLima,-77.04,-12.05,-12000.125\n007,151.2,-33.87,23\n"
NAMES = ["lon", "lat", "höhe"]
VALUES = [[8.54, 47.37, 1408.5], [-77.04, -12.05, -12000.125], [151.2, -33.87, 23]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "stray NUL": CLEAN.replace("Lima", "Lima\0"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "thousands points": EUROPEAN.replace("1408", "1.408").replace("12000", "12.000"),
    "thousands spaces": EUROPEAN.replace("1408", "1\u00a0408").replace("12000", "12 000"),
    "thousands commas": CLEAN.replace("1408.5", '"1,408.5"'),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "other case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , "),
    "aligned by blanks": "# " + CLEAN.replace(",", "   "),
    "quoted": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Survey 2024,,,\n,,,\n" + CLEAN,
    "title with the names": "lon lat höhe\nlon, lat\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "comments": "# made by hand\n" + CLEAN.replace("Lima", "# checked, twice\nLima"),
    "label like a comment": CLEAN.replace("007", "#7"),
    "label like a segment header": CLEAN.replace("007", "> 7 m"),
    "long comment": CLEAN + "# " + "word, " * 300 + "\n",
    "polygon in a cell": CLEAN.replace("Lima", '"POLYGON ((' + "1 2, " * 300 + '1 2))"'),
    "comment in a cell": CLEAN.replace("Lima", '"Lima\n# a, b, c, d, e, f"'),
    "commented-out row": CLEAN + "# Oslo,10.75,59.91,23\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "units": CLEAN.replace("Zürich", ",deg,deg,m\nZürich"),
    "totals": CLEAN + "Total,82.7,1.45,-10568.625\n",
    "line break in a cell": CLEAN.replace("Lima", '"Lima,\nPeru, a, b, c, d"').replace(
        "name", '"station\nname"'
    ),
}


def table_of(tmp_path, content, names=NAMES, decimal=None):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, names, decimal)


def numbers(tmp_path, content, names=NAMES, decimal=None):
    values = table_of(tmp_path, content, names, decimal).numbers(names)
    return values[~np.isnan(values).all(axis=1)]


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".npz"])
def test_a_table_reads_the_same_however_it_was_saved_and_after_writing_it_back(tmp_path, form, suffix):
    assert_array_equal(numbers(tmp_path, SAVED_AS[form]), VALUES)
    table, out = table_of(tmp_path, SAVED_AS[form]), tmp_path / f"out{suffix}"
    before = table.numbers(NAMES)
    write_table(out, table, {"prediction": Field(before[:, 0] / 3)})
    after = read_table(out, [*NAMES, "prediction"], None).numbers([*NAMES, "prediction"])
    assert_array_equal(after, np.c_[before, before[:, 0] / 3])


@pytest.mark.parametrize(
    ("name", "encoding"), [("δ18O", "utf-8"), ("°C", "utf-8"), ("δ18O", "utf-16"), ("€", "cp1252")]
)
def test_a_symbol_in_a_name_keeps_its_meaning(tmp_path, name, encoding):
    assert_array_equal(numbers(tmp_path, f"{name};b\n1,5;2\n".encode(encoding), [name, "b"]), [[1.5, 2]])


@pytest.mark.parametrize("top", ["", "3\n", "Scan 12\n", "//X Y Z\n"])
def test_columns_can_be_given_by_number(tmp_path, top):
    rows = "\n".join(" ".join(map(str, row)) for row in VALUES)
    assert_array_equal(numbers(tmp_path, top + rows, ["2", "1", "3"]), np.array(VALUES)[:, [1, 0, 2]])


@settings(max_examples=60)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5), st.sampled_from(".,")
)
def test_any_float_survives_either_decimal_mark(values, mark):
    cells = [repr(value).replace(".", mark) for value in values]
    assert_array_equal(parse_columns([cells], ";", None)[0][:, 0], values)


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("a;b\n1,234;7\n", None, [1.234, 7]),
        ("a;b\n1.234;7\n", None, [1.234, 7]),
        ('a,b\n"1,234",0.5\n', None, [1234, 0.5]),
        ("a;b\n1.234;0,5\n", "comma", [1234, 0.5]),
        ("a\tb\n1,234\t7\n", "point", [1234, 7]),
    ],
)
def test_three_digits_after_a_mark_are_settled_by_the_rest(tmp_path, text, decimal, expected):
    assert_array_equal(numbers(tmp_path, text, ["a", "b"], decimal), [expected])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a;b\n1.234;0,5\n", "'1.234' in column 'a', on line 2 .* could be 1.234 or 1234.*--decimal"),
        ("a\tb\n1,234\t7\n", "could be 1234 or 1.234"),
        ("a;b\n1.5;1\n\n2,5;1\n", "line 4 .* another decimal mark"),
        ("a,b\n1,2\n3,#DIV/0!\n", "'#DIV/0!' in column 'b', on line 3 .* not a number"),
        ("a,b\n1,2\n1,5,2,5\n", "line 3 .* 4 cells but the header has 2"),
        ("a b c\n1 2 3\n4 5\n", "line 3 .* 2 cells but the header has 3"),
        ('a,b,c\n1,2,"x\n3,4,y\n', "line 2 .* quote"),
        ('a,b\n1,2\n3,"' + "4" * 200_000, "line 3 .* quote"),
        ("a,b,b\n1,2,3\n", "2 columns called 'b'"),
        ("Title\na;bb;c\n1;2;3\n", "no column 'b'; it has 'a', 'bb', 'c'. Did you mean 'bb'"),
        ("1,2\n3,4\n", "no column 'a'.* by number"),
        ("a,b\n", "no rows"),
        ("", "empty"),
        (b"PK\x03\x04\x14\x00\x00\x00\x08\x00", "no text table"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_doubtful_table_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        numbers(tmp_path, text, ["a", "b"])


def test_a_row_that_starts_with_a_spreadsheet_s_missing_mark_is_kept(tmp_path):
    assert_array_equal(numbers(tmp_path, "a,b\n1,2\n#N/A,4\n", ["a", "b"]), [[1, 2], [np.nan, 4]])


def test_text_stays_text_and_no_column_is_replaced(tmp_path):
    notes = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "-1.50e-3", "007", "-", "a\rb"]
    table = table_of(tmp_path, "a,=b,prediction\n" + "".join(f'1.10,"{note}",5\n' for note in notes), ["a"])
    assert write_table(tmp_path / "out.csv", table, {"prediction": Field(np.zeros(8))}) == ["prediction_2"]
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["a", "'=b", "prediction", "prediction_2"]
    assert rows == [["1.10", "'" * (i < 4) + note, "5", "0.0"] for i, note in enumerate(notes)]


def test_npz_blocks_are_columns_and_objects_are_never_unpickled(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, X=np.eye(3), y=np.arange(3), short=np.ones(2))
    table = read_table(path, [], None)
    assert_array_equal(table.numbers(["x", "X_1", "y"]), np.c_[np.eye(3), [0, 1, 0], np.arange(3)])
    with pytest.raises(ValueError, match="3 rows but 'short' has 2"):
        table.numbers(["y", "short"])
    np.savez(path, X=np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="plain arrays"):
        read_table(path, [], None)


def test_an_npz_that_unpacks_past_the_limit_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("X.npy", b"")
        archive.getinfo("X.npy").file_size = 2**32
    with pytest.raises(ValueError, match="limit is 2 GiB"):
        read_table(tmp_path / "huge.npz", [], None)
