"""The public docstrings' examples run, and they state each parameter with its true default."""

import ast
import doctest
import inspect
import re

import pytest

import sft_dask

NAMES = "SparseFeatureTransformer TransferClassifier TransferRegressor BaselineClassifier IndexMigration"
pytestmark = pytest.mark.parametrize("name", [*NAMES.split(), "save", "load"])


def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(getattr(sft_dask, name).__doc__, {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted > 0
    assert failed == 0


def test_every_parameter_has_its_default(name):
    public, none = getattr(sft_dask, name), inspect.Parameter.empty
    section = inspect.getdoc(public).split("Parameters\n----------\n")[1].split("\n\n")[0]
    documented = {
        parameter: ast.literal_eval(default) if default else none
        for names, default in re.findall(r"^(\w[\w, ]*) : .*?(?:, default=(.*))?$", section, re.M)
        for parameter in names.split(", ")
    }
    assert documented == {key: value.default for key, value in inspect.signature(public).parameters.items()}
