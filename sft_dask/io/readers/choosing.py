"""Choose the array to read in a tree, and find its labels, ids and feature names."""

from posixpath import basename, dirname, join

from sft_dask.errors import InputError, PathError, StorageError
from sft_dask.io.memory import ArrayReader
from sft_dask.io.options import IfPresent
from sft_dask.io.readers import annotated, cf
from sft_dask.io.readers.annotated import Annotations
from sft_dask.io.readers.base import Opened, Request, given_names, names_in, some
from sft_dask.io.readers.frames import feature_values
from sft_dask.io.readers.numbered import ByName
from sft_dask.io.readers.objects import AnnDataTree
from sft_dask.io.readers.trees import Node, Tree
from sft_dask.io.rows import Reader


def open_tree(tree: Tree, path: str, request: Request) -> Opened:
    tree = ByName(tree)
    cells = Annotations.around(tree, path)
    if cells and cells.is_before_07:
        tree.stored_arrays(cells.group)
        whole = AnnDataTree(tree.element(cells.group), request, tree.name)
        return open_tree(whole, cells.part(path).replace("raw.", "raw/"), request)
    node = _node(tree, path)
    if not node.is_array and (request.want_labels or node.encoding != "dataframe"):
        path = _main_array(tree, path, request)
        node = _node(tree, path)
    elif request.want_labels and node.suits(want_labels=False) and not node.suits(want_labels=True):
        path = _named(tree, dirname(path), request, "label_column", None) or path
        node = _node(tree, path)

    rows, columns = _axes(tree, path, node)
    if node.is_array:
        reader = decode(tree, path, request.want_labels)
        names = names_in(decode(tree, columns, True)) if columns and len(reader.shape) == 2 else None
        if (stated := node.attrs.get("feature_names")) is not None:
            names = tuple(map(str, stated))
    else:
        tree.stored_arrays(path)
        table = tree.element(path)
        reader = ArrayReader(feature_values(table, tuple(range(table.shape[1]))), tree.name)
        names = given_names(table.columns)
    if names is not None and not request.want_labels and (len(names),) != reader.shape[1:]:
        raise InputError(f"{tree.name} has {len(names)} feature names for the shape {reader.shape}")

    turned = request.options.transpose and not request.want_labels
    n_samples = reader.shape[1:2] if turned else reader.shape[:1]

    def beside(option: str) -> Reader | None:
        other = _column_beside(tree, path, request, option, columns if turned else rows)
        # A group may hold inputs of several lengths, and a shared flag applies only where it fits.
        optional = isinstance(getattr(request.options, option), IfPresent)
        return None if other and optional and other.shape[:1] != n_samples else other

    ids = beside("id_column")
    if ids is None and rows and request.options.id_column is not None and not request.want_labels:
        request.warn(f"it has no column {request.options.id_column!r}, so outputs carry no ids")
    held = _held_ids(tree, rows, request) if rows and rows != path and (ids is None or turned) else None
    held_name = basename(rows or "").removeprefix("_")
    labels = None if request.want_labels else beside("label_column")
    batches = None if request.want_labels else beside("batch_column")
    var = cells.described(path, decode) if cells and not turned else None
    return Opened(reader, names, labels, ids, held, held_name, batches=batches, var=var)


def decode(tree: Tree, path: str, is_column: bool) -> Reader:
    """Return the values that an array, or a group that encodes one, stands for."""
    node = _node(tree, path)
    return annotated.decoded(tree, path, node) or cf.unpacked(tree.array(path), node, is_column)


def _node(tree: Tree, path: str) -> Node:
    if (node := tree.node(path)) is None:
        known = some((name for name, _ in tree.walk("")), 20) if tree.node("") else ""
        raise PathError(f"{tree.name} has no array {path!r}{known and f'. It has {known}'}{tree.remark}")
    return node


def _held_ids(tree: Tree, path: str, request: Request) -> Reader | None:
    try:
        return decode(tree, path, True)
    except (InputError, StorageError) as error:
        request.warn(f"its ids cannot be read, so its rows go by position: {error}")
        return None


def _axes(tree: Tree, path: str, node: Node) -> tuple[str | None, str | None]:
    """Return the paths of the names of an array's rows and of its columns."""
    if cells := Annotations.around(tree, path):
        return cells.row_names(path), cells.column_names(path)
    return cf.coordinate(tree, path, node, 0), cf.coordinate(tree, path, node, 1)


def _stated_role(tree: Tree, group: str, role: str) -> str | None:
    """A table that this package wrote says which array is which."""
    node = tree.node(group)
    name = node and node.attrs.get("sft_dask_table", {}).get(role)
    return join(group, name) if name else None


def _main_array(tree: Tree, group: str, request: Request) -> str:
    cells = Annotations.around(tree, group)
    if request.want_labels:
        found = _named(tree, group, request, "label_column", None)
    elif cells and cells.part(group) in ("", "raw"):
        found = join(group, "X")
    else:
        found = _stated_role(tree, group, "features")
    node = tree.node(found) if found else None
    return found if found and node and node.encoding != "null" else _only_suitable(tree, group, request)


def _only_suitable(tree: Tree, group: str, request: Request) -> str:
    ids = join(group, str(request.options.id_column)), _stated_role(tree, group, "ids")
    arrays = {name: node for name, node in tree.walk(group) if name not in ids and "__categories" not in name}
    suitable = [name for name, node in arrays.items() if node.suits(request.want_labels)]
    if request.want_labels:
        suitable = [name for name in suitable if not _names_an_axis(tree, name, arrays[name])]
        suitable = [name for name in suitable if not name.endswith(f"obs/{request.options.id_column}")]
    else:
        suitable = [name for name in suitable if 1 not in (arrays[name].shape or ())] or suitable
    if len(suitable) == 1 or len(arrays) == 1:
        return (suitable or list(arrays))[0]
    what = "labels" if request.want_labels else "features"
    if suitable:
        raise InputError(
            f"{tree.name} has several arrays that could be the {what}: {some(suitable, 20)}. "
            f"Name one, as in {tree.address(suitable[0])}"
        )
    for child in tree.children(group):
        tree.node(join(group, child))  # if one was passed over, its fault is the true cause
    found = some(f"{name} {node.shape or ''}".strip() for name, node in arrays.items())
    raise InputError(
        f"{tree.name} has no array that could be the {what}. It holds {found or 'none'}{tree.remark}"
    )


def _names_an_axis(tree: Tree, path: str, node: Node) -> bool:
    table = tree.readable(dirname(path))
    name = basename(path)
    return node.dimensions == (name,) or (table is not None and table.attrs.get("_index") == name)


def _named(tree: Tree, group: str, request: Request, option: str, index: str | None) -> str | None:
    """Find the array that a label or id column names: in the same group, or in AnnData's `obs`."""
    wanted = getattr(request.options, option)
    stated = _stated_role(tree, group, {"label_column": "labels", "id_column": "ids"}.get(option, ""))
    if wanted is None:
        return stated
    cells = Annotations.around(tree, group)
    places = [join(cells.group, "obs")] if cells else [join(group, "obs")]
    candidates = [join(place, str(wanted)) for place in (*places, group, "obs")]
    root = tree.node(group)
    for candidate in candidates if root and not root.is_array else ():
        if (node := tree.node(candidate)) and node.is_array:
            return candidate
    if index and (wanted == "index" or (wanted == "obs_names" and cells)):
        return index
    if stated is None and not isinstance(wanted, IfPresent):
        known = f". Its obs has {some(tree.children(places[0]), 20)}" if cells else ""
        raise InputError(
            f"{option} is {wanted!r}, but {tree.name} has no array of that name{known}{tree.remark}"
        )
    return stated


def _column_beside(tree: Tree, path: str, request: Request, option: str, index: str | None) -> Reader | None:
    if (found := _named(tree, dirname(path), request, option, index)) is None:
        return None
    column = decode(tree, found, True)
    theirs = _axes(tree, found, _node(tree, found))[0] if found.startswith("obs/") else None
    if index and theirs and theirs != index:
        return annotated.reordered(column, decode(tree, theirs, True), decode(tree, index, True))
    return column
