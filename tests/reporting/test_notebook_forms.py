from html.parser import HTMLParser

import numpy as np
import pytest
from problems import fit_classifier, synthetic

from sft_dask import SparseFeatureTransformer, TransferClassifier, figures, show_progress
from sft_dask.markup import html_table

NAMES = np.array(["<script>alert(1)</script>", "$a$ & <b>", "\x1b[2J"])
TASK = synthetic(n=150)


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(page)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def model():
    return fit_classifier(TransferClassifier(), TASK | {"labels": NAMES[TASK["labels"]]})


def test_users_text_stays_text_in_every_table(model):
    unfitted = SparseFeatureTransformer(checkpoint=NAMES[0])
    for page in (
        model._repr_mimebundle_()["text/html"],
        unfitted._repr_html_(),
        html_table([NAMES], *NAMES[:1]),
    ):
        parsed = Parsed(page)
        assert parsed.tags <= {"table", "caption", "tr", "th", "td", "bdi"}
        assert NAMES[0] in parsed.text and "\x1b" not in page


def test_a_model_and_its_stored_form_have_the_reports_figures(model, tmp_path):
    model.save(tmp_path / "model.zarr")
    for subject in (model, tmp_path / "model.zarr"):
        drawn = figures(subject)
        assert {"overlay", "convergence", "sparsity"} <= drawn.keys()
        objectives = [step["objective"] for step in model.transformer_.history_]
        assert drawn["convergence"].axes[0].lines[0].get_ydata().tolist() == objectives
    assert drawn["overlay"]._repr_png_().startswith(b"\x89PNG")


def test_progress_shows_only_inside_the_block(capsys):
    transformer, pairs = SparseFeatureTransformer(), (TASK["paired_source"], TASK["paired_target"])
    with show_progress():
        transformer.fit(*pairs)
    assert "Solving: 100%" in capsys.readouterr().err
    transformer.fit(*pairs)
    assert capsys.readouterr() == ("", "")


def test_a_plan_from_python_fits_nothing_and_shows_each_input():
    unfitted, paired = TransferClassifier(), (TASK["paired_source"], TASK["paired_target"])
    plan = unfitted.plan(TASK["source"], TASK["labels"], X_target=TASK["target"], paired=paired)
    for text in (str(plan), Parsed(plan._repr_html_()).text):
        assert "reading X_source (150 x 12)" in text and "reading X_target (150 x 9)" in text
    assert not hasattr(unfitted, "classes_")
    assert "12 x 9 map" in str(SparseFeatureTransformer().plan(*paired))
