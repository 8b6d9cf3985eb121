"""The svmlight (libsvm) text format: a label, then index:value pairs."""

import io
import re
from typing import Any

import numpy as np
from scipy import sparse

from sft_dask.errors import InputError
from sft_dask.io.readers.base import BLOCK_BYTES, Derived, Opened, Request
from sft_dask.io.readers.encoded import whole_numbers
from sft_dask.io.readers.spool import Spool
from sft_dask.io.readers.text.lines import stretches
from sft_dask.io.rows import Reader

_LINE = re.compile(r"[-+.\deE]+([ \t]+qid:\d+)?([ \t]+\d+:[-+.\w]+)+\s*(#.*)?")


class Indexed(Derived):
    """Rows whose file states neither their width nor, unless it uses index 0, where indices start."""

    def __init__(self, stored: Reader, base: int, sure: bool, width: int | None = None) -> None:
        width = stored.shape[1] - base if width is None else width
        super().__init__(stored, settings=(base, width))
        self.base, self.sure, self.shape = base, sure, (stored.shape[0], width)
        self.density = (stored.density or 0) * stored.shape[1] / max(1, width)

    def read(self, start: int, stop: int) -> Any:
        block = self.parts[0].read(start, stop)
        shape = block.shape[0], max(block.shape[1], self.shape[1] + self.base)
        padded = sparse.csr_array((block.data, block.indices, block.indptr), shape=shape)
        return padded[:, self.base : self.base + self.shape[1]]


def open_svmlight(url: str, head: str, text: Any, request: Request) -> Opened | None:
    if not any(_LINE.fullmatch(line.strip()) for line in head.split("\n", 50)[:50]):
        return None
    from sklearn.datasets import load_svmlight_file

    request.refuse_names("an svmlight file")
    features, labels = Spool(url), Spool(url)
    uses_zero, line = False, 1
    for stretch in stretches(text, BLOCK_BYTES, quoted=False):
        last = line + stretch.rstrip().count("\n")
        try:
            block, values = load_svmlight_file(io.BytesIO(stretch.encode()), zero_based=True)
        except (ValueError, OverflowError) as error:
            raise InputError(f"lines {line} to {last}: {error}") from error
        uses_zero = uses_zero or bool(np.any(block.indices == 0))
        line += stretch.count("\n")
        labels.append(values)
        if not request.want_labels:
            features.append(sparse.csr_array(block))
    if request.want_labels:
        return Opened(whole_numbers(labels))
    given = request.options.index_base
    if uses_zero and given == 1:
        raise InputError("index_base is 1, but it uses index 0")
    base = int(not uses_zero) if given is None else given
    return Opened(Indexed(features, base, sure=uses_zero or given is not None), labels=whole_numbers(labels))
