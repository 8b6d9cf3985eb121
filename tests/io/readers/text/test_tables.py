"""Text tables as people save them give the right values, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sft_dask.errors import InputError
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.options import Input
from sft_dask.io.readers.text import delimited

VALUES = [[0.5, -1234.25, 3], [1.5, 2, 4000], [2.25, 0.125, -6]]
BODY = "0.5,-1234.25,3\n1.5,2,4000\n2.25,0.125,-6\n"
CLEAN = "a,b,é\n" + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def table(tmp_path):
    def save(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Input(path, **options)

    return save


def read(opened):
    return opened.read(0, opened.n_rows).tolist()


def numbered(header, first):
    return header + "".join(f"{first + row},{line}\n" for row, line in enumerate(BODY.split()))


VARIANTS = {
    "clean": CLEAN,
    "no last newline": CLEAN.strip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "tabs with decimal commas": EUROPEAN.replace(";", "\t"),
    "spaces with decimal commas": EUROPEAN.replace(";", " "),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "   "),
    "space after comma": CLEAN.replace(",", ", "),
    "excel hint": "sep=;\n" + EUROPEAN,
    "quoted": "".join('"' + line.replace(";", '","') + '"\n' for line in EUROPEAN.split()),
    "title": "Results, 2024\n" + CLEAN,
    "padded title": "Results;;\n;;\n" + EUROPEAN,
    "title as wide as the table": "Results, by site, final\n\n" + CLEAN,
    "comments": "# made by\n# a program\n" + CLEAN + "# end\n",
    "savetxt header": "# " + CLEAN.replace(",", " "),
    "rule under the header": CLEAN.replace("é\n", "é\n-,-,-\n"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "pandas index": numbered(",a,b,é\n", 0),
    "pandas index saved twice": numbered("Unnamed: 0,a,b,é\n", 7),
    "R row names": numbered("a,b,é\n", 1),
    "repeated header": CLEAN.replace("2.25", "a,b,é\n2.25"),
    "thousands": CLEAN.replace("-1234.25", '"-1,234.25"').replace("4000", '"4,000"'),
    "european thousands": EUROPEAN.replace("1234", "1.234").replace("4000", "4\u00a0000"),
    "spellings": "a,b,é\n50%,($1234.25),+3\n.15E1,2.,4D3\n2.25,1.25e-1,\u22126\n",
}


@pytest.mark.parametrize("stretch", [8, 2**20])
@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_of_a_features_table(table, monkeypatch, variant, stretch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", stretch)
    rows = open_rows(table(VARIANTS[variant]), "X")
    assert rows.feature_names == ("a", "b", "é")
    assert read(rows) == VALUES


@pytest.mark.parametrize("top", ["", "A title\n", "0,1,2\n", "A title,,\n\n"])
def test_tables_without_names(table, top):
    rows = open_rows(table(top + BODY), "X")
    assert (rows.feature_names, read(rows)) == (None, VALUES)


@pytest.mark.parametrize(("word", "encoding"), [("año", "cp1252"), ("ноль", "cp1251"), ("猫", "cp932")])
@pytest.mark.parametrize("n_before", [0, 600_000])
def test_a_legacy_encoding_has_to_be_named(table, word, encoding, n_before):
    content = ("label\n" + "a\n" * n_before + f"{word}\n").encode(encoding)
    with pytest.raises(InputError, match="--encoding"):
        open_column(table(content), "y")
    assert read(open_column(table(f"label\n{word}\n".encode(encoding), encoding=encoding), "y"))[-1] == word


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["é", "€", "año", "naïve", "Größe (µm)", "“œuf”", "+AGE-"])
def test_short_files_in_each_encoding(table, word, encoding):
    assert read(open_column(table(f"label\n{word}\n".encode(encoding)), "y")) == [word]


@pytest.mark.parametrize("content", ["ID3,b\n1,2\n", "a,b\n1,2\n\x1a"])
def test_text_that_looks_binary(table, content):
    assert read(open_rows(table(content), "X")) == [[1, 2]]


@pytest.mark.parametrize(
    ("content", "message", "options", "first_row"),
    [
        ("a;b\n1.234;5\n7;2.500\n", r"'1.234' in line 2.*--decimal", {"decimal": ","}, [1234, 5]),
        ("a\tb\n1,234\t5\n", r"'1,234' in line 2.*--decimal", {"decimal": ","}, [1.234, 5]),
        ("0,1,2\n5,4,3\n7,7,7\n", "line 1 could be data.*--header", {"header": False}, [0, 1, 2]),
        (
            ",".join(map(str, range(2, 10))) + "\n" + "3,1,4,1,5,9,2,6\n9,7,9,3,2,3,8,4\n" * 3,
            "line 1 could be data.*--header",
            {"header": True},
            [3, 1, 4, 1, 5, 9, 2, 6],
        ),
        ("a,note\n1.5,fine\n", "'note' is not numeric: line 2", {"ignore_columns": "note"}, [1.5]),
    ],
)
def test_ambiguous_tables_need_an_option(table, content, message, options, first_row):
    with pytest.raises(InputError, match=message):
        open_rows(table(content), "X")
    assert read(open_rows(table(content, **options), "X"))[0] == first_row


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "1,2\n", "line 5 has 2 fields"),
        (CLEAN + "1,2,3,4\n", "line 5 has 4 fields"),
        ("1,2\n" + BODY, "line 1 has 2 fields"),
        (CLEAN + "\n1,#DIV/0!,3\n", "'b' is not numeric: line 6 has '#DIV/0!'"),
        (CLEAN + "1,1_0,3\n", "line 5 has '1_0'"),
        (CLEAN + '1,"2,5",3\n', "line 5 has '2,5'"),
        ("1,oops,3\n" + BODY, "line 1 has numbers and the text 'oops'"),
        ("a,b,é\nkg,m,s\n" + BODY, "line 2 has 'kg'"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "header in line 1 has 2 fields"),
        (CLEAN + "1,NA,3\n", r"NaN at row 3, column 1 \('b'\)"),
        (CLEAN + "nan,nan,nan\n", "NaN at row 3"),
        (CLEAN + "1,1e999,3\n", "infinity at row 3"),
        ("a,b,c\n", "no rows"),
        ("\n\n", "no rows"),
        ("", "empty"),
    ],
)
def test_faults_name_their_place(table, content, message):
    with pytest.raises(InputError, match=message):
        read(open_rows(table(content), "X"))


def test_rows_that_are_not_data(table):
    with pytest.raises(InputError, match="row 'Total' is a total"):
        open_rows(table("key,a\nx,1\ny,2\nTotal,3\nSD,1\n", id_column="key"), "X")
    with pytest.raises(InputError, match="line 2 opens a quote"):
        open_rows(table('a,b,kind\n1,2,"cat\n3,4,dog\n5,6,cat\n', label_column="kind"), "X")


@pytest.mark.parametrize("name", ["id", "ID", "Sample No.", "patient_id", "patientId", "index", "label"])
@pytest.mark.filterwarnings("ignore:.*left out")
def test_a_column_of_ids_is_no_feature_unless_it_is_named(table, name):
    content = f"{name},acid\n1,0.5\n2,0.7\n"
    assert read(open_rows(table(content), "X")) == [[0.5], [0.7]]
    assert read(open_rows(table(content, columns=[name, "acid"]), "X")) == [[1, 0.5], [2, 0.7]]


def test_columns_by_position_and_the_index_as_ids(table):
    rows = open_rows(table("1.5,2,cat\n3,4,dog\n5,6,cat\n", label_column=-1), "X")
    assert (read(rows), read(rows.labels)) == ([[1.5, 2], [3, 4], [5, 6]], ["cat", "dog", "cat"])
    assert read(open_rows(table(numbered(",a,b,c\n", 7), id_column="index"), "X").ids) == [7, 8, 9]


WORDS = ["cat", "New York", "cat", "NA", "New York", "NA"]
LINES = "\n".join(WORDS) + "\n"


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        (LINES, WORDS),
        ("label\n" + LINES, WORDS),
        ("species\r\n" + LINES.replace("\n", " \r\n\r\n"), WORDS),
        ("My labels\n\nspecies\n" + LINES, WORDS),
        ("My labels\nlabel\n" + LINES, WORDS),
        (pd.Series(WORDS, name="kind").to_csv(), WORDS),
        (pd.Series(WORDS).to_csv(), WORDS),
        (pd.Series(WORDS).to_csv(index=False), WORDS),
        ("label\n007\n7\n", ["007", "7"]),
        ('label\n"a,b"\n=A1\n', ["a,b", "=A1"]),
        ("label\n1.1\n1.10\n", ["1.1", "1.10"]),
        ("digit\n3\n-1\n", [3, -1]),
        ("3\n1\n", [3, 1]),
        ("3.000000000000000000e+00\n1.000000000000000000e+01\n", [3, 10]),
        (pd.Series([3.0, 1.0]).to_csv(), [3, 1]),
        ("y\n9007199254740993\n1\n", [9007199254740993, 1]),
    ],
)
def test_variants_of_a_labels_table(table, content, labels):
    assert read(open_column(table(content), "y")) == labels


@pytest.mark.parametrize("content", ['y\n1\n""\n2\n', "y\n1\nNA\n2\n", ",y\n0,a\n1,\n2,a\n"])
def test_missing_labels_do_not_shift_the_rest(table, content):
    with pytest.raises(InputError, match="row 1 is missing"):
        read(open_column(table(content), "y"))


@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 3), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ",")]),
    st.booleans(),
)
def test_floats_come_back_exactly(tmp_path_factory, values, marks, index):
    path = tmp_path_factory.mktemp("table") / "x.csv"
    pd.DataFrame(values, columns=list("abc")).to_csv(path, sep=marks[0], decimal=marks[1], index=index)
    np.testing.assert_array_equal(read(open_rows(path, "X")), values)
