"""Reference values as a laboratory reports them."""

import numpy as np
import pandas as pd
import pytest

from sft_dask.errors import InputError
from sft_dask.io.aligning import match_labels
from sft_dask.io.inputs import open_rows
from sft_dask.io.labels import missing_labels
from sft_dask.io.values import holds_fractions, open_values

SCANS = pd.DataFrame({"x": range(4)}, list("cbad"))


@pytest.fixture
def lab(tmp_path):
    (tmp_path / "lab.csv").write_text("sample,protein,oil,lead\na,11.5,,<LOD\nb,-1,3.5,0.2\nc,,4,<0.1\n")
    return f"{tmp_path}/lab.csv"


def test_each_analyte_has_its_own_gaps(lab):
    values = match_labels(open_rows(SCANS, "X"), open_values(f"{lab}:protein,oil", "y"))
    np.testing.assert_array_equal(values.read(0, 3), [[np.nan, 4], [-1, 3.5], [11.5, np.nan]])
    assert (values.names, missing_labels(values).tolist()) == (("protein", "oil"), [False] * 3 + [True])


def test_analytes_go_by_name(lab):
    protein, both = open_values(f"{lab}:protein", "y"), open_values(f"{lab}:protein,oil", "y")
    assert protein.names == ("protein",)
    assert protein.matched(("Protein (%)",), 1, "the model") is protein.matched(("y",), 1, "the model")
    assert both.matched(("Oil",), 1, "the model").read(1, 3).tolist() == [[3.5], [4]]
    with pytest.raises(InputError, match="holds 'protein', but the model has 'moisture'"):
        protein.matched(("moisture",), 1, "the model")


@pytest.mark.parametrize("member", [":lead", ""])
def test_a_limit_of_detection_is_named_with_a_remedy(lab, member):
    assert holds_fractions(open_values(f"{lab}:lead", "y"))
    with pytest.raises(InputError, match=r"'<LOD'.*but a limit.*Empty the cell"):
        open_values(lab + member, "y").read(0, 3)
