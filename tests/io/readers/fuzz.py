"""Feed the parsers damaged files under a cap on memory and time: python tests/io/fuzz.py CASES [SEED]

Each file must give a result or an error of ours. One that does not is kept, and its name is printed.
"""

import io
import random
import resource
import signal
import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from scipy import sparse

from sft_dask.errors import InputError, StorageError
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.options import Input
from sft_dask.io.readers.base import ranges

SPARE_BYTES, SECONDS = 2**30, 5
TEXTS = [
    'Title\n\nid,a,b,kind\nr1,0.5,"1,234.5",cat\nr2,-2e3,5%,"a ""b"""\nr3,NA,7,cat\n',
    "sep=;\r\n;a;b\r\n0;1,5;2\r\n1;3,25;4\r\n2;1.234,5;6\r\n",
    "# a b\n1.0   2.0\n3.0\t4.0\n5 6\n",
    "label\ncat\ndog\ncat\n007\n",
    "".join(
        ",".join(str(scale * step) for step in range(9, 27)) + "\n" for scale in (100, 0.5, 0.25, 2, 3, 1, 4)
    ),
    "gene\ts1\ts2\ng1\t1\t2\ng2\t3\t4\n",
    "1 qid:3 1:0.5 7:2 # note\n-1 2:1e3\n",
    '3 2\nthe 0.5 1.5\n" -1 2e-3\n. . 3 4\n',
    "the 0.5 1.5 2\nof 0.1 0.2 3\nto 1.5 2.5 4\n",
    "%%MatrixMarket matrix coordinate real general\n% note\n3 4 2\n1 1 0.5\n3 4 2\n",
    "%%MatrixMarket matrix array integer symmetric\n2 2\n1\n2\n3\n",
]
NEEDS = {"Title": {"id_column": "id", "label_column": "kind"}, "gene": {"transpose": True}}
PIECES = [
    *b'",;\t\r\n #.:-e%\0\xff\x1a'.decode("latin-1"),
    "9" * 9,
    "9" * 30,
    "1e999",
    "nan",
    "NA",
    "\xc3\xa9",
    "",
]
OPTIONS = {
    "label_column": [0, -1, "kind"],
    "id_column": [0, "index", "id"],
    "ignore_columns": [[0], ["kind"]],
    "header": [True, False],
    "separator": [",", " "],
    "decimal": [","],
    "transpose": [True],
}


def binary_samples():
    values = np.arange(12.0).reshape(4, 3)
    for save in (
        np.save,
        np.savez,
        np.savez_compressed,
        lambda file, x: sparse.save_npz(file, sparse.csr_array(x), False),
    ):
        save(file := io.BytesIO(), values)
        yield file.getvalue()


def damaged(content, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        start = rng.randint(0, len(content))
        stop = start + rng.choice([0, 0, 1, 1, 3, 20])
        piece = rng.choice(
            [rng.choice(PIECES).encode("latin-1")] * 3 + [content[rng.randint(0, start) : stop]]
        )
        content = content[:start] + piece[:100] * rng.choice([1] * 8 + [3, 2000]) + content[stop:]
    return content


def read_all(data, want_labels):
    opened = open_column(data, "y") if want_labels else replace(open_rows(data, "X"), allow_missing=True)
    for part in filter(None, (opened, opened.ids, getattr(opened, "labels", None))):
        for start, stop in ranges(part.reader):
            assert part.read(start, stop).shape[0] == stop - start


def overrun(*_):
    raise KeyboardInterrupt(f"over {SECONDS} s")  # which no reader catches


def main(n_cases, seed=0):
    samples = [(text.encode(), True) for text in TEXTS] + [(content, False) for content in binary_samples()]
    folder, n_read, n_faults = Path(tempfile.mkdtemp(prefix="fuzz-")), 0, 0
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, overrun)
    for case in range(-len(samples), n_cases):
        if case == 0:  # the sound samples have now loaded every library
            cap = psutil.Process().memory_info().vms + SPARE_BYTES
            resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        rng, (content, is_text) = random.Random(f"{seed} {case}"), samples[case % len(samples)]
        options = {name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.07}
        options |= next((needs for start, needs in NEEDS.items() if content.startswith(start.encode())), {})
        (path := folder / str(case)).write_bytes(content if case < 0 else damaged(content, rng))
        want_labels = content.startswith(b"label") or rng.random() < 0.1
        signal.setitimer(signal.ITIMER_PROF, SECONDS * (case >= 0))
        try:
            read_all(Input(path, **options), want_labels)
            n_read += 1
        except (Exception, KeyboardInterrupt) as error:
            # Opening wraps any exception as a StorageError, which is right only for another library's parser.
            is_damage = isinstance(error, StorageError) and not is_text and "MemoryError" not in str(error)
            if not (isinstance(error, InputError) or is_damage):
                print(path, options, want_labels, repr(error)[:300], flush=True)
                n_faults += 1
                continue
        path.unlink()
    signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"{n_cases} cases: {n_read} read, {n_faults} faults")
    return n_faults > 0 or folder.rmdir()


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
