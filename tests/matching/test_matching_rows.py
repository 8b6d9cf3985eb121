import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client
from sklearn.preprocessing import normalize

import sft_dask
from sft_dask import SparseFeatureTransformer
from sft_dask.matching import streamed as matching
from sft_dask.matching.inverted_file import InvertedFile
from sft_dask.numerics.top_k import TopK
from sft_dask.progress import Progress, reporting_to
from sft_dask.stats.moments import moments_of

pytestmark = pytest.mark.filterwarnings("ignore::sft_dask.TransferWarning", "ignore::sft_dask.DataWarning")
WIDTH = 32


def views(count, seed=0, sparse_map=False):
    """Clusters on a sphere, and a noisy rotation of them."""
    world, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    centres = world.normal(size=(60, WIDTH)) * np.linspace(1.5, 0.5, WIDTH)
    rotation = np.eye(WIDTH)[world.permutation(WIDTH)] if sparse_map else np.linalg.qr(centres.T)[0]
    rows = centres[rng.integers(60, size=count)] + 0.4 * rng.normal(size=(count, WIDTH)) + 0.5
    return normalize(rows), normalize(rows @ rotation + 0.1 * rng.normal(size=rows.shape))


def fit(count=1000, source=None, target=None, sparse_map=False, **settings):
    source = views(count, 1, sparse_map)[0] if source is None else source
    target = views(count, 2, sparse_map)[1] if target is None else target
    model = SparseFeatureTransformer(**settings)
    return model.fit(*views(24, 0, sparse_map), X_source=source, X_target=target)


def recall(model, count=1000):
    (new, old), index = views(300, 3), views(count, 2)[1]
    found, wanted = (np.argsort(-rows @ index.T)[:, :10] for rows in (model.transform(new), old))
    return (found[:, :, None] == wanted[:, None]).any(axis=2).mean()


def stored(folder, chunk, count=8000):
    for side in (0, 1):
        zarr.create_array(folder / f"{side}.zarr", data=views(count, side + 1)[side], chunks=(chunk, WIDTH))
    return {"source": folder / "0.zarr", "target": folder / "1.zarr"}


@pytest.fixture(scope="module")
def matched():
    return fit()


@pytest.fixture(scope="module")
def streamed():
    return fit(8000)


def test_the_running_top_k_equals_a_full_sort(device):
    queries, rows = (np.random.default_rng(seed).normal(size=(900, 8)).astype("f4") for seed in (0, 1))
    first, second = (TopK(queries, 5, device=device) for _ in range(2))
    for search, start, stop in ((first, 0, 3), (first, 3, 400), (second, 400, 900)):
        search.add(np.arange(start, stop), rows[start:stop])
    first.merge(second)
    assert (first.best()[0] == np.argsort(-queries @ rows.T)[:, :5]).all()


def test_cells_find_most_neighbours_of_a_full_search_whatever_the_blocks():
    queries, rows = (views(count, seed)[0].astype("f4") for count, seed in ((4000, 1), (6000, 2)))
    cells, numbers = InvertedFile(queries), np.arange(len(rows))
    exact, whole, in_blocks = (TopK(queries, 5, discount_hubs=True) for _ in range(3))
    exact.add(numbers, rows)
    cells.search(numbers, rows, whole)
    for block in np.split(numbers, [3, 2500]):
        cells.search(block, rows[block], in_blocks)
    assert sum(map(len, cells.probing)) < 0.25 * len(cells.centres) * len(queries)
    assert (whole.best()[0] == in_blocks.best()[0]).mean() > 0.999
    assert (whole.best()[0][:, :, None] == exact.best()[0][:, None]).any(axis=2).mean() > 0.7


def test_a_search_of_cells_among_thinned_rows_keeps_the_recall(streamed, monkeypatch):
    monkeypatch.setattr(matching, "EXACT_SCORES", 0)
    monkeypatch.setattr(matching, "FEWEST_ROWS", 3000)
    monkeypatch.setattr(matching, "HELD_ROWS", 1000)
    model = fit(8000)
    assert model.verdict_.matching.source_rows == 8000 and (model.mapping_ != streamed.mapping_).any()
    assert recall(model) > recall(streamed) - 0.02


def test_matches_raise_recall_and_the_verdict_estimates_it(matched):
    assert matched.verdict_.matching.kept and matched.converged_
    assert recall(matched) > recall(fit(match_rows=0)) + 0.05
    assert matched.verdict_.recall.estimate == pytest.approx(recall(matched), abs=0.1)
    assert "Recall@10" in str(matched.verdict_) and "kept, on 1,000 source" in str(matched.verdict_)


def test_explicit_weights_use_the_pairs_alone():
    assert (fit(gamma=0.1).mapping_ == fit(gamma=0.1, match_rows=0).mapping_).all()


def test_the_map_is_sparse_where_the_truth_is(matched):
    assert (fit(sparse_map=True).mapping_ == 0).mean() > 0.8 > 0.3 > (matched.mapping_ == 0).mean()


def test_held_out_pairs_are_not_matched_to_themselves():
    source, target = (np.vstack([views(500, side + 1)[side], views(24)[side]]) for side in (0, 1))
    assert fit(source=source, target=target).verdict_.matching.target_rows == 500


@pytest.mark.parametrize(
    "given",
    [
        {"count": 50},
        {"target": moments_of(views(1000, 2)[1])},
        {"target": np.repeat(views(40, 2)[1], 25, axis=0)},
        {"target": normalize(np.random.default_rng(0).normal(size=(1000, WIDTH)))},
    ],
    ids=["few rows", "moments", "duplicates", "other things"],
)
def test_rows_that_cannot_help_leave_the_pairs_map(given):
    assert (fit(**given).mapping_ == fit(**given, match_rows=0).mapping_).all()


def test_zero_vectors_take_no_part(matched):
    model = fit(target=np.vstack([views(1000, 2)[1], np.zeros((30, WIDTH))]))
    assert model.verdict_.matching.target_rows == 1000
    assert recall(model) > recall(matched) - 0.03


def test_the_inverse_is_stored_and_finds_the_partners(matched, tmp_path):
    new, old = views(200, 3)
    matched.save(tmp_path / "model.zarr")
    loaded = sft_dask.load(tmp_path / "model.zarr")
    assert loaded.verdict_ == matched.verdict_
    assert (loaded.inverse_transform(old) == matched.inverse_transform(old)).all()
    assert ((loaded.inverse_transform(old) - new) ** 2).mean() < 0.1 * new.var(axis=0).mean()


def test_the_inverse_of_an_exact_map_undoes_it():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 5))
    model = SparseFeatureTransformer().fit(rows, rows @ rng.normal(size=(5, 8)) + 3)
    np.testing.assert_allclose(model.inverse_transform(model.transform(rows)), rows, atol=0.02)


def test_match_rows_bounds_the_rows(tmp_path):
    found = fit(**stored(tmp_path, 1000, 12_000), match_rows=8000).verdict_
    assert (found.matching.source_rows, found.recall.index_rows) == (8000, 12000)


def test_other_chunks_and_a_killed_worker_give_the_same_map(streamed, tmp_path):
    class Killing(Progress):
        killed = False

        def update(self, stage, done, total, detail=""):
            if stage == matching.STAGE and done == 3:
                self.killed = True
                client.restart_workers(list(client.nthreads())[:1])

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with Client(**options) as client, reporting_to(killing := Killing()):
        model = fit(**stored(tmp_path, 700))
    assert killing.killed and model.verdict_.matching.source_rows == 8000
    np.testing.assert_allclose(model.mapping_, streamed.mapping_, atol=1e-4)


def test_finished_rounds_are_not_repeated(streamed, tmp_path):
    class Watching(Progress):
        def __init__(self, stop):
            self.stop, self.rounds = stop, set()

        def update(self, stage, done, total, detail=""):
            if detail.startswith("round "):
                self.rounds.add(int(detail.split()[1]))
                if self.stop in self.rounds:
                    raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), reporting_to(Watching(3)):
        fit(8000, checkpoint=tmp_path / "saved")
    with reporting_to(watching := Watching(None)):
        model = fit(8000, checkpoint=tmp_path / "saved")
    assert watching.rounds == {3, 4}
    np.testing.assert_allclose(model.mapping_, streamed.mapping_, atol=1e-4)


@pytest.mark.parametrize("flags", [[], ["--inverse"]])
def test_the_command_writes_float32_with_ids(matched, flags, tmp_path):
    rows = views(30, 3)[len(flags)]
    pd.DataFrame(rows).add_prefix("x").assign(key=range(100, 130)).to_parquet(tmp_path / "rows.parquet")
    matched.save(tmp_path / "model.zarr")
    command = ["transform", "model.zarr", "rows.parquet", "--id-column", "key", "--float32", *flags]
    subprocess.run(
        [sys.executable, "-m", "sft_dask", *command, "--out", "out.parquet"], cwd=tmp_path, check=True
    )
    written = pd.read_parquet(tmp_path / "out.parquet").set_index("key")
    assert list(written.index) == list(range(100, 130)) and set(written.dtypes) == {np.dtype("f4")}
    expected = matched.inverse_transform(rows) if flags else matched.transform(rows)
    np.testing.assert_allclose(written, expected, atol=1e-6)
