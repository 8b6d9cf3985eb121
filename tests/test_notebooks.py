"""The example notebooks run from top to bottom in a real kernel."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "docs" / "examples"


@pytest.mark.parametrize("name", ["labels", "search", "calibration", "cells"])
def test_a_notebook_shows_progress_a_verdict_and_a_figure_without_a_warning(name, tmp_path):
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = [output.get("data", {}) for output in outputs]
    pages = [data.get("text/html", "") for data in shown]
    assert any("Reading" in page and "100%" in page for page in pages)
    assert any("Pairs" in page for page in pages)
    assert any("image/png" in data for data in shown)
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
