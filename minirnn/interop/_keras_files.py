"""Finding a recurrent layer in a Keras file, without Keras. Nothing in a file is run, and no other file is opened.

Both of Keras's formats keep the weights in HDF5, and describe the model, if at all, in JSON:

    .h5                    [model_weights/] layer / ... / kernel, recurrent_kernel, bias     by layer name
    .weights.h5, .keras    layers/lstm_1 / [forward_layer/] cell/vars/0, 1, 2                by class and count

A .keras file is a zip of model.weights.h5 and config.json.
"""

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from minirnn.extras import require
from minirnn.files import PathLike
from minirnn.interop._exchange import choose, read_file
from minirnn.tensor import Array

MAX_EXPANSION = 100  # trained weights hardly compress, so a header that claims more than this is wrong
ROLES = {"kernel": "0", "recurrent_kernel": "1", "bias": "2"}

Place = tuple[str, ...]


@dataclass
class StoredLayer:
    directions: list[list[Array]]  # kernel, recurrent kernel and any bias; forward first
    config: dict[str, Any] | None = None  # its "class_name" and "config"
    why_unknown: str = ""  # why, with no config, the usual activations can't be assumed


class Refusal(ValueError):
    """The file can be parsed, but is not what was asked for."""


def read_layer(where: str, path: PathLike, name: str | None) -> StoredLayer:
    h5py = require("h5py", "interop", "Reading a Keras file")
    data, config = read_file(where, path), None
    try:
        if data.startswith(b"PK"):
            data, config = _unzip(data)
        if not data.startswith(b"\x89HDF"):
            raise Refusal("this is not a .keras, .h5 or .weights.h5 file")
        with h5py.File(io.BytesIO(data), "r") as file:
            found = _layers(file, _datasets(h5py, file, len(data)), config or _text(file, "model_config"))
        if not found:
            raise Refusal("the file holds no recurrent layer")
    except Refusal as error:
        raise ValueError(f"{where}: {error}.") from None
    except Exception as error:  # zipfile, zlib, json and h5py between them raise a dozen kinds
        raise ValueError(f"{where}: the file is truncated or damaged ({type(error).__name__}: {error}).") from None
    return found[choose(where, list(found), name)]


def _unzip(data: bytes) -> tuple[bytes, bytes]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = ("model.weights.h5", "config.json")
        if missing := [member for member in members if member not in archive.namelist()]:
            raise Refusal(f"this zip is not a .keras file: it has no {' or '.join(missing)}")
        if (size := sum(archive.getinfo(member).file_size for member in members)) > MAX_EXPANSION * len(data):
            raise Refusal(f"a zip of {len(data):,} bytes claims to hold {size:,}, so it is damaged")
        return archive.read(members[0]), archive.read(members[1])


def _datasets(h5py: Any, file: Any, size: int) -> dict[Place, Any]:
    """List every array by its path, and read none yet."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    datasets, claimed = {}, 0
    for path, link in links.items():
        if not isinstance(link, h5py.HardLink):
            raise Refusal(f"{path} is a link. Keras writes none, and they are never followed")
        if isinstance(item := file[path], h5py.Dataset):
            if item.external or item.is_virtual:
                raise Refusal(f"{path} keeps its data in an external file, which is never opened")
            claimed += item.nbytes
            if claimed > MAX_EXPANSION * size or (item.nbytes and not item.id.get_storage_size()):
                raise Refusal(f"{path} claims the shape {item.shape}, but the file doesn't hold that much data")
            datasets[tuple(re.split(r"[/\\]", path))] = item  # some versions of Keras wrote backslashes on Windows
    return datasets


def _layers(file: Any, datasets: dict[Place, Any], config: str | bytes | None) -> dict[str, StoredLayer]:
    by_name = "model_weights" in file or any(key.startswith("layer_names") for key in file.attrs)
    described = list(_walk(json.loads(config))) if config else []
    why_unknown = "the model's configuration doesn't describe this layer." if config else _old_defaults(file)

    found = {}
    for place, directions in _group(_cells_by_name(datasets) if by_name else _cells_by_class(datasets)).items():
        if by_name:  # the weights' paths are free-form, except for the outermost layer's name and the layer's own
            entries = [(n, entry) for n, _, entry in described if n[0] == place[0] and n[1:][-1:] in ((), place[-1:])]
            names = tuple(dict.fromkeys([place[0], place[-1]]))
        else:
            slots = tuple(part for part in place if part not in ("layers", "_layer_checkpoint_dependencies"))
            entries = [(n, entry) for n, s, entry in described if s == slots]
            names = _stored_names(file, place) or slots
        names, entry = entries[0] if len(entries) == 1 else (names, None)
        label = "/".join(names) if "/".join(names) not in found else "/".join(place)
        found[label] = StoredLayer(directions, entry, "" if entry else why_unknown)
    return found


def _cells_by_name(datasets: dict[Place, Any]) -> Iterator[tuple[Place, dict[str, Any]]]:
    """Yield the place of each recurrent cell in an .h5 file, with its weights under the keys "0", "1" and "2"."""
    groups: dict[Place, dict[str, Any]] = {}
    for (*place, name), dataset in datasets.items():
        if place[:1] != ["optimizer_weights"]:
            role = re.sub(r"(_\d+)?(:\d+)?$", "", name)
            groups.setdefault(tuple(place), {})[ROLES.get(role, name)] = dataset
    for path, weights in groups.items():
        if "1" in weights:
            path = path[1:] if path[0] == "model_weights" else path
            yield (path[:-1] if len(path) > 2 and re.search(r"cell(_\d+)?$", path[-1]) else path), weights


def _cells_by_class(datasets: dict[Place, Any]) -> Iterator[tuple[Place, dict[str, Any]]]:
    """The same for a .weights.h5 file."""
    groups: dict[Place, dict[str, Any]] = {}
    for path, dataset in datasets.items():
        if path[-3:-1] == ("cell", "vars"):
            groups.setdefault(path[:-3], {})[path[-1]] = dataset
    yield from groups.items()


def _group(cells: Iterator[tuple[Place, dict[str, Any]]]) -> dict[Place, list[list[Array]]]:
    """Read the weights, and put the two halves of a Bidirectional together."""
    found = list(cells)
    pairs = {place[:-1] for place, _ in found if len(place) > 2 and place[-1].startswith("forward_")}
    layers: dict[Place, list[list[Array]]] = {}
    for place, weights in found:
        half = place[:-1] in pairs  # a backward half may have any name
        directions = layers.setdefault(place[:-1] if half else place, [])
        if (directions and not half) or len(directions) > 1:
            raise Refusal(f"{'/'.join(place)} has several cells, and StackedRNNCells has no exact equivalent")
        arrays = [weights[key][...] for key in sorted(weights)]
        directions.insert(0 if place[-1].startswith("forward_") else len(directions), arrays)
    return layers


def _walk(model: dict[str, Any], names: Place = (), slots: Place = ()) -> Iterator[tuple[Place, Place, Any]]:
    """Yield each layer of a model and of the models in it: its path by names, its path by classes, and its entry."""
    seen: Counter[str] = Counter()
    config = model["config"]
    for entry in config if isinstance(config, list) else config.get("layers", []):
        kind = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", entry["class_name"]).lower()
        paths = (*names, entry["config"].get("name", kind)), (*slots, f"{kind}_{seen[kind]}" if seen[kind] else kind)
        seen[kind] += 1
        if "layers" in entry["config"]:
            yield from _walk(entry, *paths)
        else:
            yield *paths, entry


def _stored_names(file: Any, place: Place) -> Place:
    """Keras 3 notes each layer's name beside its weights. tf_keras doesn't."""
    groups = [file.get("/".join([*place[: k + 1], "vars"])) for k in range(len(place))]
    return tuple(_text(group, "name") for group in groups if group is not None and "name" in group.attrs)


def _text(group: Any, name: str) -> str:
    """Read an attribute, but check its type first: a string whose type is damaged can crash the HDF5 library."""
    if name not in group.attrs:
        return ""
    dtype = group.attrs.get_id(name).dtype
    if dtype.kind != "S" and not isinstance((dtype.metadata or {}).get("vlen"), type):  # h5py's str or bytes
        raise Refusal(f"the attribute {name} of {group.name} is not text, so the file is damaged")
    value = group.attrs[name]
    return value.decode("utf-8") if isinstance(value, bytes) else str(value)


def _old_defaults(file: Any) -> str:
    version = _text(file, "keras_version")
    if re.fullmatch(r"(1\.\d+|2\.[012])\.\d+", version):
        return f"Keras {version} gated with hard_sigmoid by default, and the file doesn't record the activations."
    return ""
