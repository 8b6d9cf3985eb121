"""A call leaves the process as it found it, from any thread."""

import asyncio
import resource
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from distributed import Client
from threadpoolctl import ThreadpoolController

from sft_dask import DataWarning, InputError, moments
from sft_dask.execution.context import blas_threads
from sft_dask.io.stores.guard import guarding
from sft_dask.silencing import ignoring


def overlap(first, second, meanwhile):
    """Enter two contexts in two threads, and leave them in the order in which they were entered."""
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        meanwhile(one)
        one.submit(first.__exit__, None, None, None).result()
        other.submit(second.__exit__, None, None, None).result()


def test_a_silenced_warning_is_silent_in_one_thread_only():
    def warn():
        warnings.warn(threading.current_thread().name, DataWarning, stacklevel=1)

    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        before = list(warnings.filters)
        overlap(ignoring(DataWarning), ignoring(DataWarning), lambda one: (one.submit(warn).result(), warn()))
        assert warnings.filters == before
    assert [str(warning.message) for warning in seen] == [threading.current_thread().name]


def test_a_library_that_swaps_the_filters_in_overlapping_calls_leaves_none_behind():
    @contextmanager
    def call():
        with guarding(), warnings.catch_warnings(action="error"):
            yield

    before = list(warnings.filters)
    overlap(call(), call(), lambda _: None)
    assert warnings.filters == before


def test_overlapping_calls_restore_the_blas_threads():
    def counts():
        return [
            library.num_threads for library in ThreadpoolController().select(user_api="blas").lib_controllers
        ]

    before, seen = counts(), []
    more = max(before) + 1
    overlap(blas_threads(more), blas_threads(more), lambda _: seen.extend(counts()))
    assert more in seen and counts() == before


def test_an_asynchronous_client_is_named_and_the_remedy_works():
    async def call():
        loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
        async with Client(processes=False, n_workers=1, asynchronous=True, **loopback):
            with pytest.raises(InputError, match=r"asynchronous.*asyncio\.to_thread"):
                moments(np.eye(3))
            return await asyncio.to_thread(moments, np.eye(3))

    np.testing.assert_allclose(asyncio.run(call()).mean, 1 / 3)


def test_a_containers_memory_limit_counts():
    """Dask reads this limit as it does a control group's."""
    script = "from sft_dask.execution.context import current_resources as now; print(now().driver_memory)"
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_RSS}, (10**9, 10**9))"
    assert int(subprocess.check_output([sys.executable, "-c", f"{limit}; {script}"])) == 10**9
