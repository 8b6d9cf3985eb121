"""The two forms that a block of rows takes."""

from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

Block: TypeAlias = Any
"""A 2-D float32 or float64 NumPy array, or a SciPy CSR array."""


def dense(block: Block) -> np.ndarray:
    return block.toarray() if sparse.issparse(block) else block
