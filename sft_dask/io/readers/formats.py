"""The formats of files and folders. Each is told from the content, since names mislead."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import IO, TypeAlias

from sft_dask.errors import InputError, import_extra
from sft_dask.io.readers import hdf5, spectra, zarr_stores
from sft_dask.io.readers.base import Opened, Request, open_file, open_unpacked
from sft_dask.io.readers.choosing import open_tree
from sft_dask.io.readers.matrices import cell_ranger, matlab, numpy_files
from sft_dask.io.readers.objects import XarrayTree
from sft_dask.io.readers.tables import lance, parquet
from sft_dask.io.readers.tables.columns import with_member
from sft_dask.io.readers.text import delimited, json_lines, svmlight, word_vectors
from sft_dask.io.readers.text.lines import opened_text
from sft_dask.io.readers.text.turned import open_turned
from sft_dask.io.readers.text.workbooks import open_workbook
from sft_dask.io.stores.locations import filesystem

Opener: TypeAlias = Callable[[str, str, Request], Opened]
"""It takes a URL, the name that followed it after a colon, and the request."""


@dataclass(frozen=True)
class Glance:
    """What a format is told by: a file's first bytes and, if it is a zip file, its entries."""

    url: str
    head: bytes = b""
    zipped: tuple[str, ...] = ()
    is_folder: bool = False

    @cached_property
    def text(self) -> bytes:
        """The first bytes once a .gz, .bz2 or .xz file is unpacked."""
        with open_unpacked(self.url) as file:
            return bytes(file.read(520))


def format_of(url: str) -> str:
    """Return the name of the first of `FORMATS` that a file or a folder fits."""
    fs, path = filesystem(url)
    if zarr_stores.is_web_store(url) or (not url.startswith("http") and fs.isdir(path)):
        found = Glance(url, is_folder=True)
    else:
        with open_file(url) as file:
            head = file.read(520)
            entries = zipfile.ZipFile(file).namelist() if head.startswith(b"PK\3\4") else ()
        found = Glance(url, head, tuple(entries))
    return next(name for name, (fits, _) in FORMATS.items() if fits(found))


def _starts(*magic: bytes) -> Callable[[Glance], bool]:
    return lambda found: found.head.startswith(magic)


def _binary(*endings: str) -> Callable[[Glance], bool]:
    return lambda found: found.url.partition("?")[0].lower().endswith(endings) and b"\0\0" in found.head


def _refused(reason: str) -> Opener:
    def refuse(url: str, member: str, request: Request) -> Opened:
        raise InputError(f"{url} is {reason}")

    return refuse


def _instrument(maker: str) -> Opener:
    return _refused(f"a file of {maker}. Export it as JCAMP-DX, SPC or CSV")


def _is_zarr(at: Glance) -> bool:
    return at.is_folder and (at.url.endswith(".zarr") or zarr_stores.is_node(at.url))


def _is_workbook(at: Glance) -> bool:
    return at.head[:4] == b"\xd0\xcf\x11\xe0" or bool({"[Content_Types].xml", "content.xml"} & {*at.zipped})


def _is_parquet(at: Glance) -> bool:
    return at.head.startswith(b"PAR1" if at.url.endswith(".parquet") else b"PAR1\x15")


def _open_zarr(url: str, member: str, request: Request) -> Opened:
    return open_tree(*zarr_stores.in_folder(url, member, request), request)


def _open_zipped_zarr(url: str, member: str, request: Request) -> Opened:
    return open_tree(*zarr_stores.in_zip(url, member, request), request)


def _open_hdf5(url: str, member: str, request: Request) -> Opened:
    with hdf5.hdf5_file(url) as file:
        tree = hdf5.Hdf5Tree(url, file, request)
        if counts := cell_ranger.hdf5_group(tree, member):
            return cell_ranger.open_hdf5(tree, counts, member, request)
        return open_tree(tree, member, request)


def _open_netcdf3(url: str, member: str, request: Request) -> Opened:
    xarray = import_extra("xarray", "xarray")
    with open_file(url) as file, xarray.open_dataset(file, engine="scipy", decode_cf=False) as dataset:
        return open_tree(XarrayTree(dataset, request, url), member, request)


def _open_text(url: str, member: str, request: Request) -> Opened:
    with opened_text(url, request) as (head, text):
        request = with_member(request, member)
        return next(filter(None, (read(url, head, text, request) for read in TEXT_FORMATS.values())))


TEXT_FORMATS: dict[str, Callable[[str, str, IO[str], Request], Opened | None]] = {
    "JSON Lines": json_lines.open_json_lines,
    "svmlight": svmlight.open_svmlight,
    "transposed table": open_turned,
    "word vectors": word_vectors.open_vectors,
    "table": delimited.open_delimited,
}
"""Each takes a URL, the first lines, the text and the request. It returns None if the format is another."""

FORMATS: dict[str, tuple[Callable[[Glance], object], Opener]] = {
    "Zarr": (_is_zarr, _open_zarr),
    "10x folder": (lambda at: at.is_folder and cell_ranger.matrices_in(at.url), cell_ranger.open_folder),
    "Lance": (lambda at: at.is_folder and lance.is_table(at.url), lance.open_lance),
    "Parquet folder": (lambda at: at.is_folder and parquet.is_parquet_folder(at.url), parquet.open_parquet),
    "folder of spectra": (lambda at: at.is_folder, spectra.open_folder),
    "empty": (lambda at: not at.head, _refused("empty")),
    "JASCO": (_binary(".jws"), _instrument("JASCO")),
    "workbook": (_is_workbook, open_workbook),
    "npz": (lambda at: at.zipped and all(name.endswith(".npy") for name in at.zipped), numpy_files.open_npz),
    "zipped Zarr": (lambda at: at.zipped, _open_zipped_zarr),
    "fvecs": (lambda at: at.url.partition("?")[0].endswith(".fvecs"), numpy_files.open_fvecs),
    "npy": (_starts(b"\x93NUMPY"), numpy_files.open_npy),
    "netCDF 3": (_starts(b"CDF\x01", b"CDF\x02"), _open_netcdf3),
    "MATLAB 7.3": (_starts(b"MATLAB 7.3"), matlab.open_matlab_hdf5),
    "MATLAB": (_starts(b"MATLAB 5"), matlab.open_matlab),
    "HDF5": (lambda at: b"\x89HDF" in (at.head[:4], at.head[512:516]), _open_hdf5),
    "Parquet": (_is_parquet, parquet.open_parquet),
    "Feather": (_starts(b"ARROW1\0"), _refused("an Arrow or Feather file. Save it as Parquet")),
    "pickle": (
        _starts(b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
        _refused("a pickle, which could run code if opened. Save it as .npy, Parquet or Zarr"),
    ),
    "Matrix Market": (lambda at: cell_ranger.BANNER in at.text[:20].lower(), cell_ranger.open_matrix_market),
    "Bruker OPUS": (_starts(b"\n\n\xfe\xfe"), _instrument("Bruker OPUS")),
    "Thermo OMNIC": (_starts(b"Spectral Data File", b"Spectral Exte File"), _instrument("Thermo OMNIC")),
    "PerkinElmer": (_starts(b"PEPE2D", b"PEPE4D", b"PEPEData"), _instrument("PerkinElmer")),
    "Renishaw": (_starts(b"WDF1"), _instrument("Renishaw WiRE")),
    "ASD": (_binary(".asd"), _instrument("ASD FieldSpec")),
    "FOSS": (_binary(".nir", ".cal"), _instrument("FOSS WinISI")),
    "FAISS": (_binary(".faiss", ".index"), _refused("a search index. Save its vectors as .npy or Parquet")),
    "JCAMP-DX": (lambda at: spectra.is_jcamp(at.text), spectra.open_spectra),
    "SPC": (lambda at: spectra.is_spc(at.head), spectra.open_spectra),
    "text": (lambda at: True, _open_text),
}
"""For each format, the test that it passes and the function that opens it. Text has formats of its own."""
