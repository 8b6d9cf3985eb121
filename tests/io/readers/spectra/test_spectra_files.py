"""Spectra as laboratories and instruments save them."""

import csv
import datetime
import struct

import numpy as np
import openpyxl
import pandas as pd
import pytest

from sft_dask.errors import DataWarning, InputError
from sft_dask.io.aligning import match_features
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.options import Input
from sft_dask.io.values import open_values

AXIS = np.arange(1100, 1300, 10)
NAMES = tuple(map(str, AXIS))
SPECTRA = (0.5 + 0.2 * np.sin(AXIS / 30) * np.random.default_rng(0).uniform(0.5, 1.5, (6, 1))).round(4)
IDS = [f"S{number}" for number in (1, 2, 3, 10, 11, 12)]
HEADER = ["sample", *AXIS.tolist()]
BODY = [[name, *row] for name, row in zip(IDS, SPECTRA.tolist(), strict=True)]
TURNED = [list(line) for line in zip(["Wavelength (nm)", *AXIS.tolist()], *BODY, strict=True)]
NOTES = [[], ["Settings"], ["Bandwidth", 2.0], ["Operator", "A. N. Other"], *[["Lamp on"]] * 8]
DAY = datetime.date(2025, 8, 1)
TABLES = {
    "clean": [HEADER, *BODY],
    "title and empty rows": [["Wheat, 2025"], [], HEADER, *BODY[:3], [], *BODY[3:]],
    "metadata": [["no", "date", *HEADER, "T"], *([n, DAY, *row, 21.5] for n, row in enumerate(BODY))],
    "wavenumbers": [HEADER, ["cm-1", *(1e7 / AXIS).round(2).tolist()], *BODY],
    "pixels and units": [HEADER, ["", *range(len(AXIS))], ["", *["Abs"] * len(AXIS)], *BODY],
    "names above the axis": [["sample", *(f"band{n}" for n in range(len(AXIS)))], ["", *HEADER[1:]], *BODY],
    "merged cell above the axis": [["", "Absorbance"], HEADER, *BODY],
    "thousands marks": [["sample", *(f"{x:,}" for x in AXIS)], *BODY],
    "joined files": [HEADER, *BODY[:3], HEADER, *BODY[3:]],
    "notes": [HEADER, *BODY, *NOTES],
    "a note with no gap": [HEADER, *BODY, ["Measured at room temperature"]],
    "in columns": TURNED,
    "in columns with notes": [["Export"], [], *TURNED, *NOTES],
    "in columns after row numbers": [[n - 1 if n else "", *line] for n, line in enumerate(TURNED)],
    "in pairs of columns under names": [
        [cell for name in IDS for cell in (name, "")],
        ["Wavelength (nm)", "Abs"] * len(IDS),
        *([cell for value in line[1:] for cell in (line[0], value)] for line in TURNED[1:]),
    ],
    "in pairs of columns": [[cell for value in line[1:] for cell in (line[0], value)] for line in TURNED],
}


def read(opened):
    return opened.read(0, opened.n_rows).tolist()


def check(rows, ids=IDS):
    np.testing.assert_allclose(read(rows), SPECTRA[: len(ids)], atol=1e-6)
    assert (rows.feature_names, read(rows.ids or rows.held_ids)) == (NAMES, ids)


def save(path, *sheets):
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(sheets[0])
        return path
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"Run {number}")
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.filterwarnings("ignore::sft_dask.errors.DataWarning")
@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize("table", TABLES)
def test_tables_of_spectra(tmp_path, table, name):
    check(open_rows(save(tmp_path / name, TABLES[table]), "X"))


@pytest.mark.parametrize("last", [[["S13", 0.5, 0.6]], [[], ["S13", *[0.5] * 9]], [*NOTES, BODY[0]]])
def test_a_damaged_row_is_no_note(tmp_path, last):
    with pytest.raises(InputError, match="fields, but the table has 21"):
        open_rows(save(tmp_path / "a.csv", [HEADER, *BODY, *last]), "X")


@pytest.mark.parametrize("spelling", ["{}", "{}.0", "X{}", "{} nm", "abs_{}", "{} cm-1"])
def test_columns_among_wavelengths(spelling):
    names = tuple(map(spelling.format, AXIS))
    frame = pd.DataFrame(SPECTRA, columns=names).assign(T=21.5, oil=3.0)
    with pytest.warns(DataWarning, match="left out.*'T', 'oil'"):
        rows = open_rows(frame, "X")
    assert rows.feature_names == names
    assert open_rows(Input(frame, columns="1110:1130,1280:,T"), "X").feature_names == (
        *names[1:4],
        *names[-2:],
        "T",
    )
    assert read(match_features(rows, names[2:5], 3, "a model of a range")) == SPECTRA[:, 2:5].tolist()
    assert read(match_features(rows, ("T", *names), 21, "a model with T"))[0] == [21.5, *SPECTRA[0]]
    with pytest.raises(InputError, match="it adds"):
        match_features(rows, names[::2], 10, "a model of a coarser grid")
    with pytest.raises(InputError, match="no column '2000:2100'"):
        open_rows(Input(frame, columns="2000:2100"), "X")


@pytest.mark.parametrize("spelling", ["{}", "f{}"])
def test_columns_that_only_count_are_no_wavelengths(spelling):
    assert open_rows(pd.DataFrame(SPECTRA).rename(columns=spelling.format).assign(age=1), "X").n_columns == 21


def test_sheets_and_their_columns(tmp_path):
    lab = [["id", "day", "kind", "protein"], ["007", DAY, 1, 11.5], ["008", DAY, 2, 1.234]]
    lab += lab[-1:]
    check(open_rows(save(tmp_path / "b.xlsx", NOTES, TABLES["clean"]), "X"))
    path = save(tmp_path / "a.xlsx", TABLES["clean"], lab)
    with pytest.raises(InputError, match=r"sheets 'Run 0', 'Run 1'. Name one"):
        open_rows(path, "X")
    check(open_rows(f"{path}:run 0", "X"))
    protein = open_values(f"{path}:Run 1:protein", "y")
    assert (protein.names, read(protein)[:2], read(protein.held_ids)[:2]) == (
        ("protein",),
        [[11.5], [1.234]],
        ["007", "008"],
    )
    assert [read(open_column(f"{path}:Run 1:{name}", "y"))[:2] for name in ("kind", "day")] == [
        [1, 2],
        [str(DAY)] * 2,
    ]


def test_a_sample_with_empty_cells_is_no_note(tmp_path):
    assert open_rows(save(tmp_path / "a.csv", [HEADER, *BODY, ["S 13", *[""] * 20]]), "X").n_rows == 7


def test_an_id_merged_over_the_scans_of_its_sample(tmp_path):
    book = openpyxl.load_workbook(save(tmp_path / "a.xlsx", TABLES["clean"]))
    book["Run 0"].merge_cells("A2:A4")
    book.save(tmp_path / "a.xlsx")
    check(open_rows(tmp_path / "a.xlsx", "X"), ["S1"] * 3 + IDS[3:])


def jcamp(row, title="scan"):
    lines = [f"{AXIS[at]} " + " ".join(f"{1e4 * y:.0f}" for y in row[at : at + 7]) for at in range(0, 20, 7)]
    fields = (
        f"TITLE={title}",
        "JCAMP-DX=4.24",
        "YFACTOR=0.0001 $$ µ",
        "FIRSTX=1100",
        "LASTX=1290",
        "NPOINTS=20",
    )
    return "\r\n".join(
        [*(f"##{field}" for field in fields), "##XYDATA=(X++(Y..Y))", *lines, "##END=", ""]
    ).encode("cp1252")


def spc(row):
    """One spectrum of integers, which the exponent in the main header scales."""
    header = struct.pack("<BBBbIddI", 0, 0x4B, 0, 2, len(AXIS), AXIS[0], AXIS[-1], 1)
    return header.ljust(512 + 32, b"\0") + np.round(row * 2**30).astype("<i4").tobytes()


def two_columns(row):
    points = "".join(f"{x};{y}\n".replace(".", ",") for x, y in zip(AXIS, row, strict=True))
    return f"TITLE;scan\nNPOINTS;20\nXYDATA\n{points}\nSpeed;600\n".encode()


@pytest.mark.parametrize("content", [jcamp, spc, two_columns])
def test_a_file_for_each_spectrum(tmp_path, content):
    for name, row in zip(IDS, SPECTRA, strict=True):
        (tmp_path / f"{name}.x").write_bytes(content(row))
    (tmp_path / "README.txt").write_text("Wheat")
    check(open_rows(tmp_path, "X"))
    assert read(open_rows(Input(tmp_path, columns="1100:1110"), "X")) == pytest.approx(SPECTRA[:, :2])
    (tmp_path / "S4.x").write_text("".join(f"{x},0.5\n" for x in AXIS + 1))
    with pytest.raises(InputError, match=r"S4.x has 20 points from 1101 to 1291, but .*S1.x has"):
        open_rows(tmp_path, "X")


def test_the_blocks_of_a_jcamp_file(tmp_path):
    (tmp_path / "a.dx").write_bytes(b"".join(map(jcamp, SPECTRA, IDS)))
    check(open_rows(tmp_path / "a.dx", "X"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (jcamp(SPECTRA[0])[:-30], "damaged JCAMP-DX"),
        (spc(SPECTRA[0])[:-8], "SPC file that is damaged"),
        (b"\n\n\xfe\xfe" + bytes(600), "Bruker OPUS"),
        (b"Spectral Data File" + bytes(600), "OMNIC"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), "no workbook"),
    ],
    ids=range(5),
)
def test_refusals_name_the_format(tmp_path, content, message):
    (tmp_path / "scan").write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_rows(tmp_path / "scan", "X")
