import os
import signal
from dataclasses import dataclass

import numpy as np
import pytest
from distributed import Client, LocalCluster

from sft_dask import InputError
from sft_dask.execution.tasks import Task, tasks_on_workers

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
