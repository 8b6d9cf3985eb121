"""What the speed and memory benchmarks share."""

import itertools
import json
import platform
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
import zarr

from sft_dask.execution.clusters.starting import running_on

RESULTS = Path(__file__).parent / "results"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # the baseline is the tests' oracle


def timed(function):
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def median_time(function, repeats):
    return statistics.median(timed(function)[0] for _ in range(repeats))


def record(name, results):
    """Print results, and store them beside the earlier ones of other keys."""
    path = RESULTS / f"{name}.json"
    RESULTS.mkdir(exist_ok=True)
    machine = (
        f"{psutil.cpu_count()} {platform.machine()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    )
    stored = json.loads(path.read_text()) if path.exists() else {}
    results = json.loads(json.dumps(results), parse_float=lambda text: float(f"{float(text):.6g}"))
    path.write_text(json.dumps(stored | {"machine": machine} | results, indent=1) + "\n")
    print(json.dumps(results), flush=True)


@contextmanager
def workers(count, memory_limit="8GB"):
    with running_on({"workers": count, "memory_limit": memory_limit}) as client:
        client.run(exec, "import sft_dask.execution.summaries, sft_dask.io.inputs, sft_dask.solver.solve")
        yield client


def write_rows(path, n_rows, width, block, dtype="f4", **options):
    """Write `block(start, count)` in chunks of 16 MiB."""
    step = min(n_rows, 2**22 // width)
    shape = (width,) if width > 1 else ()
    array = zarr.create_array(path, shape=(n_rows, *shape), chunks=(step, *shape), dtype=dtype, **options)
    for start in range(0, n_rows, step):
        array[start : start + step] = block(start, min(step, n_rows - start))
    return str(path)


def noise(start, count, width, seed=0):
    return np.random.default_rng([seed, start]).standard_normal((count, width), dtype=np.float32)


def watched(*arguments):
    """Run sft-dask. Return its seconds and peak resident bytes: summed, of the driver and of a worker."""
    began, total, peaks = time.perf_counter(), 0, {}
    with subprocess.Popen([sys.executable, "-m", "sft_dask", *map(str, arguments), "--quiet"]) as child:
        driver = psutil.Process(child.pid)
        for tick in itertools.takewhile(lambda _: child.poll() is None, itertools.count()):
            with suppress(psutil.Error):
                if tick % 10 == 0:  # listing every process costs far more than reading a few
                    family = (driver, *driver.children(recursive=True))
                sizes = {each.pid: each.memory_info().rss for each in family}
                total = max(total, sum(sizes.values()))
                peaks |= {pid: max(size, peaks.get(pid, 0)) for pid, size in sizes.items()}
            time.sleep(0.04)
    if child.returncode:
        raise SystemExit(f"sft-dask {arguments[0]} failed")
    return {
        "seconds": time.perf_counter() - began,
        "summed_bytes": total,
        "driver_bytes": peaks.pop(child.pid),
        "worker_bytes": max(peaks.values(), default=0),
    }
