import os
import signal
from dataclasses import dataclass

import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import sparse

from sft_dask import InputError
from sft_dask.execution import held_passes
from sft_dask.execution.summaries import summarise
from sft_dask.execution.tasks import Task, tasks_on_workers
from sft_dask.io.inputs import open_column, open_rows

LARGE = np.arange(100_000.0)


@dataclass
class Holder:
    values: np.ndarray


def test_without_workers_a_task_runs_once_when_it_is_first_asked_for():
    calls = []
    first = Task("First", lambda: calls.append(1) or 2)
    second = Task("Second", lambda a, b: a * b, first, first)
    assert calls == []
    assert (second.result(), first.result(), calls) == (4, 2, [1])


def test_tasks_run_on_workers_and_share_a_large_array(client):
    early = Task("Made before", lambda: 1.0)
    with tasks_on_workers(True):
        sums = [Task("Summing", lambda h: (h.values.sum(), os.getpid()), Holder(LARGE)) for _ in range(3)]
        total = Task("Adding", lambda one, *parts: one + sum(part[0] for part in parts), early, *sums)
        assert total.result() == 3 * LARGE.sum() + 1
        assert os.getpid() not in {task.result()[1] for task in sums}
        assert sum(str(key).startswith("shared-array") for key in client.who_has()) == 1


def test_a_tasks_own_error_arrives_as_it_is(client):
    def refuse():
        raise InputError("the cause")

    with tasks_on_workers(True), pytest.raises(InputError, match="the cause"):
        Task("Following", abs, Task("Refusing", refuse)).result()


def test_a_task_is_repeated_when_the_worker_with_its_arrays_is_killed(tmp_path):
    def die_once(values):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return values.sum()

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as own,
        Client(own),
        tasks_on_workers(True),
    ):
        assert Task("Last", die_once, Task("First", np.negative, LARGE)).result() == -LARGE.sum()
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_passes_over_the_drivers_rows_are_shared_and_send_them_once(client, monkeypatch, layout):
    monkeypatch.setattr(held_passes, "SHARED_PASS_BYTES", 0)
    monkeypatch.setattr(held_passes, "PIECE_BYTES", 20_000)
    values, labels = np.random.default_rng(0).normal(size=(2000, 6)), np.arange(2000) % 3
    rows, column = open_rows(layout(values), "X"), open_column(labels, "y")
    with tasks_on_workers(learns=False):
        found = [summarise(rows, column)]
        held = {key: homes for key, homes in client.who_has().items() if str(key).startswith("shared-array")}
        found.append(summarise(rows))
        assert {key for key in client.who_has() if str(key).startswith("shared-array")} <= set(held)
        assert len({home for homes in held.values() for home in homes}) == 2
    monkeypatch.setattr(held_passes, "allowed_threads", lambda: 2)
    found += [summarise(rows, column), summarise(rows)]
    for summary in found:
        np.testing.assert_allclose(summary.moments.covariance, np.cov(values.T), atol=1e-12)
    for summary in found[::2]:
        np.testing.assert_allclose(summary.classes.means[1], values[labels == 1].mean(axis=0), atol=1e-12)
