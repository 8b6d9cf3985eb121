"""A small builder of ONNX graphs. A value is the name of a tensor, and a NumPy array is a constant."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sft_dask import __version__
from sft_dask.errors import InputError, import_extra

OPSET, IR_VERSION = 17, 8
"""Runtimes have read these since 2022."""
MAX_BYTES = 2**31 - 2**20
"""One ONNX file is one protocol buffer."""
INPUT, ROWS = "X", "rows"
SECOND_AXIS = np.array([1], np.int64)


class Graph:
    """Its one input, `INPUT`, is float32 of shape (rows, width)."""

    def __init__(self, width: int) -> None:
        self._onnx: Any = import_extra("onnx", "onnx")
        self._input = self._described(INPUT, np.dtype(np.float32), [width])
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._outputs: list[Any] = []
        self._bytes = 0
        self._refused: str | None = None  # a flag for each row

    def apply(self, operator: str, *values: str | np.ndarray, **attributes: Any) -> str:
        name = f"{operator.lower()}_{len(self._nodes)}"
        inputs = [value if isinstance(value, str) else self._constant(value) for value in values]
        self._nodes.append(self._onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def cast(self, value: str, dtype: type) -> str:
        return self.apply("Cast", value, to=self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def affine(self, value: str, weights: np.ndarray, bias: np.ndarray, dtype: type) -> str:
        """Return value @ weights + bias, where `value` has the type `dtype`."""
        return self.apply("Add", self.apply("MatMul", value, weights.astype(dtype)), bias.astype(dtype))

    def squared_lengths(self, value: str) -> str:
        return self.apply("ReduceSumSquare", value, axes=[1])

    def refuse(self, is_bad: str) -> None:
        """Give no answer for the rows in which any entry of the mask `is_bad` is true."""
        rows = self.cast(self.apply("ReduceMax", self.cast(is_bad, np.float32), axes=[1], keepdims=0), bool)
        self._refused = self.apply("Or", self._refused, rows) if self._refused else rows

    def unless_refused(self, value: str, blank: np.ndarray, rank: int = 1) -> str:
        """Return `value`, which has one or two axes, with `blank` in the refused rows."""
        assert self._refused
        rows = self._refused if rank == 1 else self.apply("Unsqueeze", self._refused, SECOND_AXIS)
        return self.apply("Where", rows, blank, value)

    def output(self, name: str, value: str, dtype: np.dtype[Any], row_shape: Sequence[int]) -> None:
        self._nodes.append(self._onnx.helper.make_node("Identity", [value], [name], name))
        self._outputs.append(self._described(name, dtype, row_shape))

    def float_output(self, name: str, value: str, row_shape: Sequence[int]) -> None:
        """Add a float32 output that is NaN in the refused rows."""
        blank = np.array(np.nan, np.float32)
        answered = self.unless_refused(self.cast(value, np.float32), blank, 1 + len(row_shape))
        self.output(name, answered, blank.dtype, row_shape)

    def serialised(self, description: str, metadata: Mapping[str, str]) -> bytes:
        helper = self._onnx.helper
        model = helper.make_model(
            helper.make_graph(self._nodes, "sft_dask", [self._input], self._outputs, self._constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="sft-dask",
            producer_version=__version__,
            doc_string=description,
        )
        helper.set_model_props(model, dict(metadata))
        return model.SerializeToString()

    def _constant(self, array: np.ndarray) -> str:
        self._bytes += array.nbytes
        if self._bytes > MAX_BYTES:
            raise InputError("the model holds over 2 GiB of weights, which one ONNX file cannot")
        name = f"constant_{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name

    def _described(self, name: str, dtype: np.dtype[Any], row_shape: Sequence[int]) -> Any:
        kind = self._onnx.helper.np_dtype_to_tensor_dtype(dtype)
        return self._onnx.helper.make_tensor_value_info(name, kind, [ROWS, *row_shape])
