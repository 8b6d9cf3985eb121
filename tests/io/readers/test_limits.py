"""A file past a stated limit is refused, memory follows the data below it, and damage crashes nothing."""

import re
import subprocess
import sys
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import zarr

from sft_dask import Input, InputError
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.readers.text import delimited

MARKET = "%%MatrixMarket matrix coordinate real general\n"
TOO_MUCH = {
    "more fields than the limit of 1,000,000": lambda: "1.5," * 1_000_000 + "2\n",
    "line is longer than the limit of 30,000,000": lambda: "1 1:2\n" * 9 + "1" * 40_000_000,
    "cell longer than the limit of 131,072": lambda: "a,b\n1," + "x" * 140_000,
    "limit for a label or an id is 1,342": lambda: ",a\n" + "r,1\n" * 50_000 + "x" * 5000 + ",1\n",
    "limit is 100,000,000 a side": lambda: MARKET + "2000000000 2 1\n1 1 1\n",
    "claims 90,000,000,000 entries": lambda: MARKET + "900000 900000 90000000000\n1 1 1\n",
}


@pytest.mark.parametrize("message", TOO_MUCH)
def test_each_limit_is_named(tmp_path, message):
    (tmp_path / "t").write_text(TOO_MUCH[message]())
    with pytest.raises(InputError, match=message):
        open_rows(Input(tmp_path / "t", id_column="index" if "an id" in message else None), "X")


def test_long_text_is_limited_only_where_padding_would_swamp_it():
    labels = np.array(["cat"] * 50_000 + ["x" * 5000], object)
    assert open_column(labels[-9:], "y").read(0, 9)[-1] == labels[-1]
    with pytest.raises(InputError, match="a value of 5,000 characters"):
        open_column(labels, "y").read(0, len(labels))


def test_a_wide_table_takes_memory_in_proportion(tmp_path, monkeypatch):
    pytest.importorskip("pyarrow", "20", "earlier ones do not count what they allocate")
    monkeypatch.setattr(delimited, "_WIDEST_FOR_ARROW", 4000)
    width = 6000
    (tmp_path / "t").write_text(
        ",".join(f"g{at}" for at in range(width)) + "\n" + ("1.5," * (width - 1) + "2\n") * 2
    )
    open_rows(tmp_path / "t", "X")  # so that imports are not counted
    before = pa.default_memory_pool().total_bytes_allocated()
    tracemalloc.start()
    try:
        rows = open_rows(tmp_path / "t", "X")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (rows.read(1, 2).sum(), rows.feature_names[-1]) == (1.5 * width + 0.5, "g5999")
    assert peak < delimited.BLOCK_BYTES + 500 * width
    assert pa.default_memory_pool().total_bytes_allocated() - before < 10 * width


def test_reading_leaves_the_warning_filters_alone(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", name="X", data=np.ones((3, 2)), attributes={"scale_factor": 2})
    open_rows(tmp_path / "a.zarr", "X").read(0, 3)  # libraries add filters as they are imported
    before = list(warnings.filters)
    assert open_rows(tmp_path / "a.zarr", "X").read(0, 3).sum() == 12
    assert warnings.filters == before


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_damaged_files_give_a_result_or_our_error():
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("fuzz.py"), "600"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert 60 < int(re.search(r"(\d+) read", done.stdout)[1]) < 540
