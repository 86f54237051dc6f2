"""Opening a Keras file, without Keras. Nothing in a file is run, and no link is followed.

A .keras file is a zip of model.weights.h5 and config.json. Sharded weights are NAME_00000.weights.h5 and so on,
beside an index, NAME.weights.json.
"""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

from minirnn.extras import require
from minirnn.files import PathLike
from minirnn.interop._exchange import choose, read_file
from minirnn.interop._keras_layers import ROLES, Place, Refusal, StoredLayer, find_layers, read_text

MAX_EXPANSION = 100  # trained weights hardly compress, so a header that claims more than this is wrong
SHARD = re.compile(r"(.*)_\d{5}\.weights\.h5")


def read_layer(where: str, path: PathLike, name: str | None) -> StoredLayer:
    h5py = require("h5py", "interop", "Reading a Keras file")
    data, config = read_file(where, path), None
    try:
        index = _index_of(Path(path))
        if index is not None:
            data = _join_shards(h5py, index, Path(path))
        elif data.startswith(b"PK"):
            data, config = _unzip(data)
        if not data.startswith(b"\x89HDF"):
            raise Refusal("this is not a .keras, .h5 or .weights.h5 file")
        with h5py.File(io.BytesIO(data), "r") as file:
            found = find_layers(file, _datasets(h5py, file, len(data)), config or read_text(file, "model_config"))
        if not found:
            raise Refusal("the file holds no recurrent layer, or only StackedRNNCells, which has no exact equivalent")
    except Refusal as error:
        raise ValueError(f"{where}: {error}.") from None
    except Exception as error:  # zipfile, zlib, json and h5py between them raise a dozen kinds
        raise ValueError(f"{where}: the file is truncated or damaged ({type(error).__name__}: {error}).") from None
    layer = found[choose(where, list(found), name)]
    if layer.fault:
        raise ValueError(f"{where}: {layer.fault}.")
    if index is None and SHARD.fullmatch(Path(path).name) and len(layer.directions[0]) < len(ROLES):
        layer.why_unknown = (
            "the file is named like one shard of several, so the layer's bias may be in another. Put the shards and "
            "their .weights.json in one folder."
        )
    return layer


def _index_of(path: Path) -> Path | None:
    """Return the index, if `path` is one, or is a shard with its index beside it."""
    if path.name.endswith(".weights.json"):
        return path
    shard = SHARD.fullmatch(path.name)
    if shard and (index := path.with_name(f"{shard[1]}.weights.json")).is_file():
        return index
    return None


def _join_shards(h5py: Any, index: Path, given: Path) -> bytes:
    """Return one .weights.h5 file with the whole of every layer, or, `given` a shard, of each layer that it touches."""
    shards_of: dict[str, set[str]] = {}
    for group, names in json.loads(index.read_bytes())["weight_map"].items():
        shards_of.setdefault(_layer_of(group), set()).update([names] if isinstance(names, str) else names)
    wanted = {layer for layer, names in shards_of.items() if given == index or given.name in names}
    with h5py.File(buffer := io.BytesIO(), "w") as joined:
        for name in sorted(set().union(*shards_of.values())):
            if not SHARD.fullmatch(name) or Path(name).name != name or not index.with_name(name).is_file():
                raise Refusal(f"{index.name} lists the shard {name!r}, which is not beside it")
            data = index.with_name(name).read_bytes()
            with h5py.File(io.BytesIO(data), "r") as shard:
                for place, dataset in _datasets(h5py, shard, len(data)).items():
                    if "cell" in place and _layer_of("/".join(place)) in wanted:
                        joined["/".join(place)] = dataset[...]
                groups: list[str] = []
                shard.visit(groups.append)
                for group in groups:
                    if layer_name := read_text(shard[group], "name"):
                        joined.require_group(group).attrs["name"] = layer_name
    return buffer.getvalue()


def _layer_of(path: str) -> str:
    return re.sub(r"(/(forward|backward)_layer)?/cell/.*", "", path.lstrip("/"))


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
