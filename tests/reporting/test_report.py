from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from problems import fit_classifier, fit_map, synthetic

from sft_dask import SparseFeatureTransformer, TransferClassifier, TransferWarning, figures
from sft_dask.cli.main import run
from sft_dask.reporting.model_plots import convergence
from sft_dask.reporting.page import drivers
from sft_dask.solver.state import Iteration

TEXTS = ["<script>alert(1)</script>", '"><img src=x onerror=y>', r"$\frac{1$ {{ 7*7 }}"]


class Page(HTMLParser):
    def __init__(self, model, folder):
        super().__init__()
        self.tags, self.texts = [], []
        model.save(folder / "model.zarr")
        self.command = ["report", str(folder / "model.zarr"), "--out", str(folder / "report.html")]
        assert run(self.command) == 0
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def test_names_and_labels_stay_text_in_a_page_that_loads_nothing(tmp_path):
    task = synthetic(source_width=3)
    for name in ("source", "paired_source"):
        task[name] = pd.DataFrame(task[name], columns=[f"f{text}" for text in TEXTS])
    model = fit_classifier(TransferClassifier(), task | {"labels": np.array(TEXTS)[task["labels"]]})
    page = Page(model, tmp_path)
    assert {*TEXTS, *(f"f{text}" for text in TEXTS), f"{model.verdict_.agreement.rate:.0%}"} <= set(
        page.texts
    )
    assert {"Agreement", "Sparsity"} <= set(page.texts)
    assert not {"script", "link", "iframe", "a"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"][:15] for _, attributes in page.tags if "src" in attributes]
    assert sources == ["data:image/png;"] * 3
    assert [run(page.command), run([*page.command, "--overwrite"])] == [2, 0]


def test_shuffled_pairs_are_warned_of_on_the_page(tmp_path):
    task = synthetic()
    with pytest.warns(TransferWarning):
        model = fit_classifier(TransferClassifier(), task | {"paired_target": task["paired_target"][::-1]})
    assert "no better than shuffled" in "".join(Page(model, tmp_path).texts)


def test_a_zero_map_of_one_column_has_a_page(tmp_path):
    fitted = fit_map(SparseFeatureTransformer(gamma=1e9, scaling="global"), synthetic(target_width=1))
    assert "none" in Page(fitted, tmp_path).texts


def test_drivers_are_ranked_by_effect_and_not_by_the_units_of_a_weight():
    source = np.random.default_rng(0).standard_normal((500, 3)) * [100, 1, 1]
    fitted = SparseFeatureTransformer(gamma=10, scaling="center", tol=1e-9).fit(
        source, source @ [[0.03], [-1], [0]]
    )
    [(name, count, strongest)] = drivers(fitted.result_)
    assert (name, count, [source for source, _ in strongest]) == ("target 0", 2, ["source 0", "source 1"])
    assert [effect for _, effect in strongest] == pytest.approx([3, -1], rel=0.1)


def test_the_picture_puts_each_mapped_class_on_its_target_class():
    projection = fit_classifier(TransferClassifier(), synthetic()).result_.map.projection
    for code in range(3):
        gap = projection.source[projection.source_codes == code].mean(0) - projection.target[
            projection.target_codes == code
        ].mean(0)
        assert np.linalg.norm(gap) < 0.2 * projection.target.std()


def test_the_plot_of_weights_names_the_features_and_the_components():
    task = synthetic(source_width=3)
    for name in ("source", "paired_source"):
        task[name] = pd.DataFrame(task[name], columns=TEXTS)
    fitted = fit_map(SparseFeatureTransformer(target_prepare="pca:2"), task)
    plots = figures(fitted)
    axes = plots["sparsity"].axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == [text[:24] for text in TEXTS]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["PC 1", "PC 2"]
    assert [name for name, _, _ in drivers(fitted.result_)] == ["PC 1", "PC 2"]


def test_an_objective_that_barely_moves_is_drawn_without_an_offset():
    history = [Iteration(123456.7 - step / 100, 0.1, 1.0) for step in range(5)]
    (figure := convergence(history, 1e-3)).draw_without_rendering()
    assert figure.axes[0].yaxis.get_offset_text().get_text() == ""


def test_a_name_in_a_script_that_the_font_lacks_draws_no_warning(tmp_path):
    rows = pd.DataFrame(synthetic(source_width=3)["source"], columns=["一", "二", "三"])
    assert "一" in Page(SparseFeatureTransformer(gamma=0.1).fit(rows, 2 * rows), tmp_path).texts
