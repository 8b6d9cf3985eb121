import numpy as np
import pandas as pd
import pytest

from sft_dask.cli.main import run


@pytest.mark.filterwarnings("default:.*has an apostrophe")
def test_a_second_round_reads_escaped_ids_under_the_name_of_the_positions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3))).add_prefix("x")
    table.assign(row=[f"=s{at}" for at in range(20)]).to_csv("rows.csv", index=False)
    words = ["pick", "rows.csv", "--id-column", "row", "--count", "10", "--out"]
    assert run([*words, "first.csv"]) == 0
    assert run([*words, "second.csv", "--already", "first.csv", "--no-escape-formulas"]) == 0
    first, second = pd.read_csv("first.csv"), pd.read_csv("second.csv")
    assert sorted([*first["row"], *second["row"]]) == list(range(20))
    assert list(first["row_2"]) == [f"'=s{at}" for at in first["row"]]
    assert list(second["row_2"]) == [f"=s{at}" for at in second["row"]]
