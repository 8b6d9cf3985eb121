"""How to read an input, where the file does not say."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from sft_dask.errors import InputError


class IfPresent(str):
    """The name of a column that an input may lack, for a flag that applies to several inputs."""

    __slots__ = ()


@dataclass(frozen=True, eq=False)
class Input:
    """Data with options for reading it. It goes wherever data does.

    Parameters
    ----------
    data : array, DataFrame, AnnData, xarray object, path or URL
    label_column, id_column : str or int, optional
        The columns that hold labels and row ids, by name or by position from 0. They are not features.
        "index" is the index of a DataFrame, or the unnamed column that pandas writes for it.
        In a Zarr group or an HDF5, MATLAB or npz file, they name other arrays.
    batch_column : str or int, optional
        The column that says which batch, such as a donor or a laboratory, each row comes from.
    columns : str or sequence of str, optional
        The features: names, ranges of names such as "first:last", or ranges of wavelengths such as
        "1100:2400", with both ends. A string may list several between commas.
    ignore_columns : sequence of str or int
        Columns to leave out.
    missing_labels : sequence of str or int, optional
        The labels that mark an unlabelled row. By default -1 beside 0, 1, 2 and so on, and text such as "NA".
        With `()`, every label is a class.
    missing_chunks : {"warn", "fill", "error"}
        What an absent Zarr chunk means: by default, fill values with a warning where the data is mostly
        that value, and else lost data; always fill values; or always lost data.
        In stores that this package wrote it is always lost data.
    header : bool, optional
        Whether a text table has a row of column names. Found from the file by default, like the rest.
    separator : str, optional
    decimal : {".", ","}, optional
    encoding : str, optional
    index_base : {0, 1}, optional
        The index of the first feature in an svmlight file.
    transpose : bool
        The data keeps one sample in each column. It is read as if its rows and columns were swapped.
    array : str, optional
        The part of an AnnData, a MuData or an xarray Dataset to read, such as "obsm/X_pca".
        For a file, it means the same as the name after a colon.

    Examples
    --------
    >>> source = Input("patients.csv", label_column="diagnosis", id_column="patient")
    """

    data: Any
    _: KW_ONLY
    label_column: str | int | None = None
    id_column: str | int | None = None
    batch_column: str | int | None = None
    columns: str | Sequence[str | float] | None = None
    ignore_columns: Sequence[str | int] = ()
    missing_labels: Sequence[str | int] | None = None
    missing_chunks: Literal["warn", "fill", "error"] = "warn"
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    index_base: int | None = None
    transpose: bool = False
    array: str | None = None

    def __post_init__(self) -> None:
        for name in ("ignore_columns", "missing_labels"):
            if isinstance(given := getattr(self, name), str | int):
                object.__setattr__(self, name, (given,))
        if self.columns is not None and not (hasattr(self.columns, "__len__") and len(self.columns)):
            raise InputError(f"columns must be names or ranges, such as '1100:2400', not {self.columns!r}")
        if self.missing_chunks not in ("warn", "fill", "error"):
            raise InputError(f"missing_chunks must be 'warn', 'fill' or 'error', not {self.missing_chunks!r}")
        if self.header is not None and not isinstance(self.header, bool):
            raise InputError(f"header must be True, False or None, not {self.header!r}")
        if not isinstance(self.transpose, bool):
            raise InputError(f"transpose must be True or False, not {self.transpose!r}")
        if self.array is not None and not isinstance(self.array, str):
            raise InputError(f"array must be a name, such as 'layers/counts', not {self.array!r}")
        if self.index_base not in (None, 0, 1):
            raise InputError(f"index_base must be 0 or 1, not {self.index_base!r}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}")
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise InputError(f"separator must be one ASCII character, not {self.separator!r}")
        if self.label_column is not None and self.label_column == self.id_column:
            raise InputError(f"label_column and id_column are both {self.id_column!r}")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"encoding {self.encoding!r} is not known") from None
