import dask.array as da
import numpy as np
import pytest
from problems import digits_task, fit_classifier, synthetic
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from sft_dask import SparseFeatureTransformer, TransferClassifier, TransferWarning, moments
from sft_dask.classification import refinement
from sft_dask.classification.self_training import SelfTraining
from sft_dask.settings import needs

FEATURES = ("source", "target", "paired_source", "paired_target")


def accuracy(task, **settings):
    return fit_classifier(TransferClassifier(**settings), task).score(task["target"], task["truth"])


def overlapping(seed=0, n=300, noise=5, **sizes):
    task, rng = synthetic(seed, n=n, **sizes), np.random.default_rng(1)
    return task | {name: task[name] + noise * rng.standard_normal(task[name].shape) for name in FEATURES}


def test_refinement_beats_the_plain_method_on_rows_that_the_fit_never_saw(digits):
    task = digits_task(digits, "fou", "kar")
    seen = task | {"target": task["target"][::2]}
    unseen = task["target"][1::2], task["truth"][1::2]
    plain, refined = (fit_classifier(TransferClassifier(refine=refine), seen) for refine in (False, "auto"))
    assert refined.score(*unseen) > max(0.75, plain.score(*unseen) + 0.04)
    probabilities = refined.predict_proba(unseen[0])
    assert 0.6 < probabilities.max(axis=1).mean() < refined.score(*unseen) + 0.03
    np.testing.assert_allclose(refined.predict_proba(unseen[0][:1]), probabilities[:1], atol=1e-12)
    np.testing.assert_allclose(refined.predict_proba(sparse.csr_array(unseen[0])), probabilities, atol=1e-9)


def test_class_proportions_are_estimated_and_not_assumed(digits):
    task = digits_task(digits, "kar", "fac")
    kept = (task["truth"] < 3) | (np.random.default_rng(0).random(len(task["truth"])) < 0.1)
    assert accuracy(task | {"target": task["target"][kept], "truth": task["truth"][kept]}) > 0.9


def test_the_guard_backs_off_where_classes_are_not_clusters():
    rng = np.random.default_rng(0)
    hidden = rng.uniform(-1, 1, (2000, 2))
    labels = (hidden[:, 0] * hidden[:, 1] > 0.05).astype(int) + (hidden[:, 0] > 0.8) * 2
    source, target = (hidden @ rng.standard_normal((2, 6)) for _ in range(2))
    task = {
        "source": source[:500],
        "labels": labels[:500],
        "target": target[500:1200],
        "truth": labels[500:1200],
    }
    task |= {"paired_source": source[1200:], "paired_target": target[1200:]}
    guarded = fit_classifier(TransferClassifier(), task)
    assert guarded.verdict_.refinement < 0.5
    assert guarded.score(task["target"], task["truth"]) > accuracy(task, refine=True)


def test_units_and_rounding_change_nothing():
    task = overlapping()
    expected = fit_classifier(TransferClassifier(), task).predict_proba(task["target"])
    assert 0.6 < expected.max(axis=1).mean() < 0.99
    changed = task | {name: task[name] * (1e-12 if "source" in name else 1e12) for name in FEATURES}
    found = fit_classifier(TransferClassifier(), changed).predict_proba(changed["target"])
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_features_in_wildly_different_units_cost_little():
    task = overlapping()
    mixed = task | {name: task[name] * np.logspace(-6, 6, task[name].shape[1]) for name in FEATURES}
    assert accuracy(mixed) > accuracy(task) - 0.03


def test_constant_and_repeated_columns_repeated_rows_and_a_class_of_one_row():
    task = synthetic(n=200)
    task |= {name: np.c_[task[name], task[name][:, :2], np.full(len(task[name]), 0.1)] for name in FEATURES}
    task |= {"target": np.repeat(task["target"], 2, axis=0), "truth": np.repeat(task["truth"], 2)}
    task["labels"][0] = 7
    assert accuracy(task) > 0.95


def test_one_labelled_row_to_a_class_is_enough():
    task = synthetic(n=200)
    first = np.unique(task["labels"], return_index=True)[1]
    with pytest.warns(TransferWarning, match="each class has several"):
        assert accuracy(task | {"source": task["source"][first], "labels": task["labels"][first]}) > 0.9


@pytest.mark.parametrize("target", [None, "moments", "two rows"])
def test_without_target_rows_there_is_no_self_training(target):
    task = synthetic(n=200)
    given = {"moments": moments(task["target"]), "two rows": task["target"][:2]}.get(target)
    model = fit_classifier(TransferClassifier(), task | {"target": given})
    assert model.verdict_.refinement is None
    assert model.score(task["target"], task["truth"]) > 0.9


def test_without_refinement_a_given_classifier_sees_only_the_mapped_rows():
    task = overlapping()
    model = fit_classifier(TransferClassifier(classifier=LogisticRegression()), task)
    fitted = model.transformer_
    mapped, target = (
        (rows - fitted.target_mean_) / fitted.target_scale_
        for rows in (fitted.transform(task["source"]), task["target"])
    )
    expected = LogisticRegression().fit(mapped, task["labels"]).decision_function(target)
    np.testing.assert_allclose(model.result_.head.scores(task["target"]), expected, atol=1e-6)
    np.testing.assert_array_equal(model.predict(task["target"]), expected.argmax(axis=1))


def test_a_given_classifier_is_refined_on_request(digits):
    task = digits_task(digits, "kar", "fac")
    task |= {"target": task["target"][::2], "truth": task["truth"][::2]}
    assert accuracy(task, classifier="logistic", refine=True) > accuracy(task, classifier="logistic") + 0.03


def test_the_pass_sums_rows_beyond_the_sample_whatever_the_chunks(monkeypatch, client):
    monkeypatch.setattr(needs.Needs, "sample", lambda self, width, labelled=False: 600 if labelled else 100)
    monkeypatch.setattr(refinement, "MIN_SCORED", 0)
    monkeypatch.setattr(refinement, "SCORED_PER_CLASS", 500)
    counts, step = [], SelfTraining.step

    def counting(self, current, streamed=None, **options):
        counts.extend([streamed[0].sum()] if streamed else [])
        return step(self, current, streamed, **options)

    monkeypatch.setattr(SelfTraining, "step", counting)
    task, found = overlapping(n=3000, target_width=40), []
    for target in (task["target"], da.from_array(task["target"], chunks=(701, 40))):
        model = TransferClassifier(SparseFeatureTransformer(scaling="global"))
        found.append(fit_classifier(model, task | {"target": target}).predict_proba(task["target"]))
    assert counts == pytest.approx([1500] * len(counts), rel=0.1) and len(counts) in (2, 4, 6)
    np.testing.assert_allclose(found[0], found[1], atol=1e-5)
    assert np.mean(found[0].argmax(axis=1) == task["truth"]) > 0.9


def test_labels_are_those_of_the_probabilities_even_at_a_boundary_and_far_away():
    task = overlapping()
    model = fit_classifier(TransferClassifier(on_failed_check="warn"), task)
    labels = model.predict(task["target"])
    inside, outside = task["target"][labels == 0][:40], task["target"][labels != 0][:40]
    for _ in range(30):  # bisect to far below the precision of float32
        middle = (inside + outside) / 2
        crossed = model.predict_proba(middle).argmax(axis=1)[:, None] != 0
        inside, outside = np.where(crossed, inside, middle), np.where(crossed, middle, outside)
    rows = np.vstack([inside, outside, 1e3 * inside, 1e30 * inside])
    np.testing.assert_array_equal(model.predict(rows), model.predict_proba(rows).argmax(axis=1))
