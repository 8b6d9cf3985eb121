"""The checks of what a verdict assumes: each fault is named, and sound data draws no warning."""

import re
import warnings

import numpy as np
import pytest
from problems import digits_task, fit_classifier, fit_map, stored, synthetic
from scipy import sparse
from sklearn.decomposition import PCA

from sft_dask import (
    DataWarning,
    InputError,
    SparseFeatureTransformer,
    TransferClassifier,
    TransferRegressor,
    TransferWarning,
    load,
    moments,
)

TASK = synthetic(n=400, source_width=16, target_width=14, n_pairs=100, n_classes=5)
EXPLICIT = {"gamma": 0.5, "scaling": "global"}


def judged(task, classify=False, **settings):
    """Return the fitted model, and all that its fit warned of."""
    transformer = SparseFeatureTransformer(on_failed_check="warn", **settings)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        model = (
            fit_classifier(TransferClassifier(transformer), task) if classify else fit_map(transformer, task)
        )
    assert {warning.category for warning in seen} <= {TransferWarning}
    return model, "\n".join(str(warning.message) for warning in seen)


def changed(rows, where, value):
    rows = rows.astype(float)
    rows[where] = value(rows[where]) if callable(value) else value
    return rows


def with_pairs(task, places, noise=0.0):
    rng = np.random.default_rng(0)
    taken = {name: task[name][places] for name in ("paired_source", "paired_target")}
    return task | {name: rows + noise * rng.standard_normal(rows.shape) for name, rows in taken.items()}


@pytest.mark.parametrize("side", ["source", "target"])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda rows: rows / 255, r"scale is about 1/2\d\d as large"),
        (lambda rows: rows * 3, r"scale is about [23]\.\d+ times as large"),
        (lambda rows: (rows - rows.mean(axis=0)) / rows.std(axis=0), "standardised"),
        (lambda rows: rows + 3 * rows.std(axis=0), r"offset .* [23]\.\d standard deviations"),
        (lambda rows: rows[:, ::-1], "reversed"),
        (lambda rows: np.roll(rows, 1, axis=1), "order"),
        (lambda rows: changed(rows, np.s_[:, 4], lambda column: column * 100), r"column 4 has \S+ times"),
        (lambda rows: changed(rows, np.s_[:, 4], 0), "column 4 is always 0"),
        (lambda rows: changed(rows, np.s_[::3], lambda part: part * 20), r"About [23]\d% of the rows"),
    ],
)
def test_rows_unlike_the_pairs_are_described_and_refused(side, change, named):
    task = TASK | {side: change(TASK[side])}
    with pytest.warns(TransferWarning, match=f"X_{side} are unlike those of paired_{side}") as seen:
        verdict = fit_map(SparseFeatureTransformer(on_failed_check="warn"), task).verdict_
    (warning,) = seen
    assert re.search(named, str(warning.message))
    assert verdict.unchecked > 0.25
    if "always 0" not in named:  # a sparse feature can be absent from a batch
        with pytest.raises(InputError, match=f"{named}.*on_failed_check"):
            fit_map(SparseFeatureTransformer(), task)


@pytest.mark.parametrize("given", [lambda rows: rows, moments])
def test_other_units_are_noticed_from_moments_and_with_explicit_weights(given):
    model, said = judged(TASK | {"target": given(TASK["target"] / 100)}, **EXPLICIT)
    assert model.verdict_ is None
    assert "paired_target are unlike" in said
    assert "times as large" in said


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("unpaired", [True, False])
def test_repeats_count_once(noise, unpaired):
    task = TASK | {"paired_target": np.roll(TASK["paired_target"], 1, axis=0)}
    task |= {} if unpaired else {"source": None, "target": None}
    once, _ = judged(task)
    thrice, said = judged(with_pairs(task, np.tile(np.arange(100), 3), noise))
    assert "200 of 300 pairs are repeats" in said
    assert "no better than shuffled" in said
    assert thrice.verdict_.n_pairs == 100
    assert thrice.verdict_.sparse.r2 == pytest.approx(once.verdict_.sparse.r2, abs=0.02)


def test_repeats_beyond_the_sample_count_once():
    model, said = judged(with_pairs(TASK, np.tile(np.arange(10), 600)))
    assert model.verdict_.n_pairs == 10
    assert "Too few pairs" in said


def test_tight_classes_and_common_values_are_not_repeats():
    rng = np.random.default_rng(0)
    codes = rng.integers(8, size=900)
    tight = [rng.standard_normal((8, 10))[codes] + 0.01 * rng.standard_normal((900, 10)) for _ in range(2)]
    bits = rng.integers(2, size=(900, 3)).astype(float)
    for source, target in (tight, (bits, bits[:, ::-1])):
        task = {"source": source[:400], "labels": codes[:400], "target": target[400:800]}
        model, said = judged(task | {"paired_source": source[800:], "paired_target": target[800:]})
        assert (model.verdict_.n_pairs, said) == (100, "")


def test_explicit_weights_are_fitted_on_every_pair_and_row_given():
    task = with_pairs(TASK, np.r_[0:100, 0:50])
    task["target"] = changed(task["target"], (7, 2), 5000.0)
    model, said = judged(task, penalty=None, covariance_weight=0, ridge=2.0, tol=1e-9)
    Ps = (task["paired_source"] - task["source"].mean(axis=0)) / model.source_scale_
    Pt = (task["paired_target"] - task["target"].mean(axis=0)) / model.target_scale_
    np.testing.assert_allclose(
        model.mapping_, np.linalg.solve(Ps.T @ Ps + 2 * np.eye(16), Ps.T @ Pt), atol=1e-7
    )
    assert "row 7 (column 2 is 5,000)" in said
    assert "shuffled" not in said
    assert model.verdict_.n_pairs == 100


def test_repeated_labelled_rows_do_not_vouch_for_each_other():
    places = np.tile(np.arange(150), 3)
    guessed = np.random.default_rng(0).permutation(TASK["labels"][:150])
    model, said = judged(TASK | {"source": TASK["source"][places], "labels": guessed[places]}, classify=True)
    assert model.verdict_.agreement.source_accuracy < 0.35
    assert "no better than guessing" in said


def test_repeated_scans_do_not_vouch_for_each_other():
    task, places = synthetic(n=30, source_width=60), np.tile(np.arange(30), 3)
    rng = np.random.default_rng(0)
    scans = task["source"][places] + 0.02 * rng.standard_normal((90, 60))
    unrelated = rng.standard_normal(30)
    with pytest.warns(TransferWarning, match="no better than the mean"):
        model = fit_classifier(TransferRegressor(), task | {"source": scans, "labels": unrelated[places]})
    assert model.verdict_.source_error > 0.8 * unrelated.std()


def test_ids_that_are_read_as_a_feature_are_named():
    numbers = np.split(np.random.default_rng(0).permutation(900), [400, 800])
    task = TASK | {
        name: np.column_stack([TASK[name], numbers[min(place, 2)]])
        for place, name in enumerate(("source", "target", "paired_source", "paired_target"))
    }
    model, said = judged(task)
    assert "Column 16 of paired_source looks like ids" in said
    assert model.verdict_.unchecked == 1


def test_whole_measurements_are_not_taken_for_classes_in_silence():
    measured = (600 + 40 * np.random.default_rng(0).standard_normal(60)).round()
    with (
        warnings.catch_warnings(action="ignore", category=TransferWarning),
        pytest.warns(DataWarning, match="--task regression"),
    ):
        fit_classifier(TransferClassifier(), TASK | {"source": TASK["source"][:60], "labels": measured})


def test_labelled_target_rows_are_checked_too():
    rows, labels = TASK["target"][:40], TASK["truth"][:40]
    with pytest.raises(InputError, match=r"labeled_target are unlike those of X_target.* times as large"):
        fit_classifier(TransferClassifier(), TASK, labeled_target=(rows * 100, labels))
    with pytest.warns(TransferWarning, match="labeled_target has an outlier, counting from 0: row 3"):
        model = fit_classifier(
            TransferClassifier(), TASK, labeled_target=(changed(rows, (3, 0), 1e6), labels)
        )
    assert model.score(TASK["target"], TASK["truth"]) > 0.9


def test_a_rounded_copy_of_a_pair_among_the_rows_does_not_hand_back_its_label(digits):
    task = digits_task(digits, "pix", "fou")
    task |= {"target": task["target"][:300], "paired_target": np.roll(task["paired_target"], 1, axis=0)}
    copies = np.tile(task["paired_target"], (2, 1)).astype(np.float16)
    apart, _ = judged(task, classify=True)
    among, _ = judged(task | {"target": np.vstack([task["target"], copies])}, classify=True)
    assert among.verdict_.agreement.rate < apart.verdict_.agreement.rate + 0.1


def test_the_classes_that_the_pairs_miss_are_named(digits, tmp_path):
    names = np.array([f"digit {digit}" for digit in range(10)])
    rows = np.random.default_rng(0).permutation(2000)
    paired = rows[:150][digits["y"][rows[:150]] < 7]
    task = {"source": digits["fac"][rows[150:450]], "labels": names[digits["y"][rows[150:450]]]}
    task |= {"paired_source": digits["fac"][paired], "paired_target": digits["kar"][paired]}
    model, said = judged(task | {"target": digits["kar"][rows[450:950]]}, classify=True)
    assert "3 of the 10 classes have few or no pairs: 'digit 7', 'digit 8', 'digit 9'" in said
    assert model.verdict_.unchecked == pytest.approx(0.3, abs=0.06)
    model.save(tmp_path / "model.zarr")
    assert load(tmp_path / "model.zarr").verdict_.missed_classes == tuple(names[7:])


@pytest.mark.parametrize(
    ("role", "name"),
    [
        ("source", "X_source"),
        ("target", "X_target"),
        ("paired_source", "paired_source"),
        ("paired_target", "paired_target"),
    ],
)
@pytest.mark.parametrize(
    ("where", "value"), [(17, lambda row: row * 1000), ((17, 3), -999999), ((17, 3), 9.97e36)]
)
def test_an_outlier_is_named_and_changes_nothing(role, name, where, value):
    model, said = judged(TASK | {role: changed(TASK[role], where, value)})
    assert said.startswith(f"{name} has an outlier, counting from 0: row 17 (")
    assert "\n" not in said
    gone = ("paired_source", "paired_target") if "paired" in role else (role,)
    clean, _ = judged(TASK | {each: np.delete(TASK[each], 17, axis=0) for each in gone})
    np.testing.assert_allclose(model.transform(TASK["source"]), clean.transform(TASK["source"]), atol=1e-6)


@pytest.mark.parametrize("role", ["target", "paired_source"])
def test_a_value_that_cannot_be_squared_is_refused_by_its_row(role):
    with pytest.raises(ValueError, match=r"too large to square.* row 17 \(column 3 is 1e\+300\)"):
        fit_map(SparseFeatureTransformer(), TASK | {role: changed(TASK[role], (17, 3), 1e300)})


def test_an_outlier_beyond_the_sample_is_found_on_workers_and_after_a_resume(client, tmp_path):
    task = synthetic(n=20_000, n_classes=12)
    wild = {
        "source": changed(task["source"], (12_345, 1), 1e7),
        "target": changed(task["target"], 19_999, 3e30),
    }
    paths = stored(task | wild, tmp_path, chunk_rows=5000)
    clean, _ = judged(task, classify=True)
    for _ in range(2):
        model, said = judged(paths, classify=True, checkpoint=tmp_path / "checkpoint")
        assert "row 12345 (column 1 is 10,000,000)" in said
        assert "X_target has an outlier, counting from 0: row 19999" in said
        assert np.mean(model.predict(task["target"][:2000]) == clean.predict(task["target"][:2000])) > 0.97


def test_an_outlier_among_sparse_rows_is_named():
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.05, (700, 200)).astype(float)
    task = {
        "paired_source": counts[:100],
        "paired_target": counts[:100, :30] + counts[:100, 30:60],
        "target": None,
    }
    assert "outlier" not in judged(task | {"source": sparse.csr_array(counts[100:])}, **EXPLICIT)[1]
    wild = sparse.csr_array(changed(counts[100:], (400, 9), 99999))
    assert "row 400 (column 9 is 99,999)" in judged(task | {"source": wild}, **EXPLICIT)[1]


@pytest.mark.parametrize("settings", [{}, EXPLICIT])
@pytest.mark.parametrize("own", [True, False])
def test_a_projection_that_follows_the_noise_of_its_rows_is_no_fault(settings, own):
    task, rng = synthetic(n=150, target_width=20), np.random.default_rng(0)
    for role in ("target", "paired_target"):
        task[role] = np.hstack([task[role], 2 * rng.standard_normal((len(task[role]), 1500))])
    steps = "svd:40" if own else [PCA(40, random_state=0).fit(task["target"])]
    model, said = judged(task, classify=True, target_prepare=steps, **settings)
    assert said == ""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for rows in (task["target"], task["paired_target"], task["paired_target"][:1]):
            model.predict(rows)
    with pytest.warns(DataWarning, match="times as large"):
        model.predict(task["paired_target"] * 10)
    for factor in (255, 1 / 255):
        assert "are unlike" in judged(task | {"target": task["target"] * factor}, target_prepare=steps)[1]


def test_heavy_tails_and_skewed_classes_seldom_draw_a_warning():
    warned = 0
    for seed in range(12):
        task, rng = synthetic(seed, n=300, n_classes=4), np.random.default_rng(seed)
        for role in ("source", "target", "paired_source", "paired_target"):
            rows = task[role]
            task[role] = np.exp(rows / 6) if seed % 2 else rows + rng.standard_t(2.5, rows.shape)
        task["target"] = task["target"][rng.random(300) < 0.5 ** task["truth"]]
        warned += bool(judged(task)[1])
    assert warned <= 1


def test_a_far_class_that_the_pairs_miss_is_not_refused():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(1300, 3))
    source, target = (hidden @ rng.normal(size=(3, 30)) + 0.02 * rng.normal(size=(1300, 30)) for _ in "st")
    source[100:180] += rng.normal(size=30) + 0.5 * rng.normal(size=(80, 30))
    model = SparseFeatureTransformer().fit(source[:100], target[:100], X_source=source[100:700])
    assert not model.verdict_.warnings


def test_a_part_of_the_target_with_shuffled_columns_is_refused(digits):
    order = np.random.default_rng(0).permutation(2000)
    source, target = digits["kar"][order], digits["fac"][order].astype(float)
    target[500:730] = target[500:730, np.random.default_rng(0).permutation(target.shape[1])]
    with pytest.raises(InputError, match="another order"):
        SparseFeatureTransformer().fit(source[:120], target[:120], X_target=target[500:1080])
