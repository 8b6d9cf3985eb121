"""Open the public data sets that do not ship with the package, and check that they are what is expected."""

import zipfile
from collections.abc import Mapping, Sequence

import numpy as np

from sft_dask.errors import InputError, PathError
from sft_dask.io.stores.locations import absolute_url, filesystem

Arrays = dict[str, np.ndarray]
DOMAINS = ("amazon", "webcam", "caltech")
DEEP_FEATURES = ("vgg19", "resnet18")


def load_wikipedia(data: str | None) -> Arrays:
    url, arrays = _read(data, "wikipedia.npz", ["image", "text", "y"])
    _check(url, arrays, "y", ("image", "text"))
    return arrays


def load_office(data: str | None) -> tuple[Arrays, str]:
    """Return the arrays, and the name of their deep features: the paper's VGG19 if they are there."""
    wanted = [f"{domain}_{part}" for domain in DOMAINS for part in ("y", "surf", *DEEP_FEATURES)]
    url, arrays = _read(data, "office_caltech.npz", wanted)
    deep = next((name for name in DEEP_FEATURES if f"amazon_{name}" in arrays), DEEP_FEATURES[-1])
    for domain in DOMAINS:
        _check(url, arrays, f"{domain}_y", (f"{domain}_surf", f"{domain}_{deep}"))
    for part in ("surf", deep):
        if len({arrays[f"{domain}_{part}"].shape[1] for domain in DOMAINS}) > 1:
            raise InputError(f"--data: in {url}, the domains' {part} features differ in width")
    return arrays, deep


def _read(data: str | None, file_name: str, wanted: Sequence[str]) -> tuple[str, Arrays]:
    if data is None:
        raise InputError(f"missing --data: give {file_name}, or the folder that holds it")
    url = absolute_url(data)
    fs, path = filesystem(url)
    if fs.isdir(path):
        url, path = f"{url}/{file_name}", f"{path}/{file_name}"
    if not fs.exists(path):
        raise PathError(f"--data: {url} does not exist")
    try:
        with fs.open(path, "rb") as file, np.lib.npyio.NpzFile(file) as stored:
            return url, {name: stored[name] for name in wanted if name in stored}
    except (ValueError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(f"--data: {url} is not an .npz file of plain arrays: {error}") from error


def _check(url: str, arrays: Mapping[str, np.ndarray], labels: str, views: Sequence[str]) -> None:
    if absent := [name for name in (labels, *views) if name not in arrays]:
        raise InputError(f"--data: {url} lacks the array {absent[0]!r}")
    y = arrays[labels]
    if y.ndim != 1 or y.dtype.kind not in "iu" or not np.array_equal(np.unique(y), np.arange(10)):
        raise InputError(f"--data: {labels} in {url} must be a vector of the classes 0 to 9")
    for name in views:
        view = arrays[name]
        is_matrix = view.ndim == 2 and len(view) == len(y) and view.dtype.kind in "iuf"
        if not (is_matrix and np.isfinite(view).all()):
            raise InputError(f"--data: {name} in {url} must be a finite matrix of {len(y)} rows")
