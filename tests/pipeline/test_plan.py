import json

import pytest
import zarr
from problems import flags

from sft_dask.cli.main import run


def shaped(folder, n_rows, source_width, target_width, chunk_rows=1024):
    """Stores with metadata and no chunks, so that any attempt to fit on them would be plain."""
    shapes = {
        "source": (n_rows, source_width),
        "target": (n_rows, target_width),
        "paired_source": (200, source_width),
        "paired_target": (200, target_width),
    }
    for name, shape in shapes.items():
        zarr.create_array(folder / f"{name}.zarr", shape=shape, chunks=(chunk_rows, shape[1]), dtype="f4")
    return [*flags({name: str(folder / f"{name}.zarr") for name in shapes}), "--missing-chunks", "fill"]


def planned(capsys, *arguments):
    run(["plan", *arguments, "--json"])
    return json.loads(capsys.readouterr().out)


def test_memory_does_not_grow_with_the_rows(tmp_path, capsys):
    where = ["--workers", "2", "--memory-limit", "500MB"]
    small, large = (planned(capsys, *shaped(tmp_path / str(n), n, 256, 128), *where) for n in (10**6, 10**8))
    assert small["refusal"] is None
    assert (small["worker_bytes"], small["driver_bytes"]) == (large["worker_bytes"], large["driver_bytes"])
    assert [phase["passes"] for phase in large["phases"]] == [1, 1, 1, 9, 9, 0]


def test_wide_data_is_tiled_to_the_workers_memory(tmp_path, capsys):
    inputs = shaped(tmp_path, 10**5, 32, 16_384, 256)
    roomy, tight = (
        planned(capsys, *inputs, "--workers", "2", "--memory-limit", size) for size in ("16GB", "1GB")
    )
    assert roomy["phases"][2]["passes"] == 1
    assert tight["phases"][2]["passes"] > 1
    assert tight["phases"][2]["worker_bytes"] < 10**9


@pytest.mark.parametrize(("workers", "blocks"), [(2, 2), (8, 8), (500, 11)])
def test_blocks_follow_the_workers_until_scheduling_costs_more(tmp_path, capsys, workers, blocks):
    where = ["--workers", str(workers), "--memory-limit", "4GB"]
    assert planned(capsys, *shaped(tmp_path, 10**4, 2048, 2048), *where)["column_blocks"] == blocks


@pytest.mark.parametrize(
    ("shape", "remedy"), [((10**4, 3000, 3000), "svd:N"), ((10**7, 256, 128, 10**6), "smaller chunks")]
)
def test_fit_refuses_at_once_what_cannot_fit(tmp_path, capsys, monkeypatch, shape, remedy):
    monkeypatch.setattr("distributed.LocalCluster", None)
    where = ["--workers", "2", "--memory-limit", "500MB", "--out", str(tmp_path / "model.zarr")]
    assert run(["fit", *shaped(tmp_path, *shape), *where]) == 2
    message = capsys.readouterr().err
    assert all(part in message for part in ("cannot fit", "476.84 MiB", "--memory-limit", remedy))
    assert not list(tmp_path.glob("model*"))
