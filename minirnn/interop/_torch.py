"""Weights to and from PyTorch's `nn.RNN`, `nn.GRU` and `nn.LSTM`."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors

from minirnn.extras import require
from minirnn.files import PathLike
from minirnn.interop._exchange import build, check_layer, choose, exported_weights, fill, leave_out, read_file, refuse
from minirnn.interop._layouts import CUDNN_ORDER, Weights, from_rows, to_rows
from minirnn.interop._sizes import Sizes
from minirnn.layers import Recurrent
from minirnn.ops import cells
from minirnn.ops.cell import Cell

NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
PROJECTION = "weight_hr"  # (P, H), in an LSTM with proj_size
RECURRENT = (*NAMES, PROJECTION)


def from_torch(module: Any, *, name: str | None = None, activation: str | None = None, **flags: Any) -> Recurrent:
    """Return the layer that computes the `output` of a PyTorch RNN, GRU or LSTM: every step, and zeros at padding.

    Without PyTorch, `module` may be a mapping from PyTorch's names to arrays, or the path of a safetensors
    file. `name` picks one module out of several: "encoder.rnn" for "encoder.rnn.weight_ih_l0". These don't
    record `batch_first`, for which you pass `time_major=False`, nor a plain RNN's `activation`.

    `flags` are the layer's, such as `return_state=True`, and take precedence.
    """
    sizes, cell, weights = _read("from_torch", module, name, activation)
    defaults = {
        "time_major": not getattr(module, "batch_first", False),
        "dropout": getattr(module, "dropout", 0.0),
        "return_sequences": True,
        "zero_output_for_mask": True,
        "dtype": sizes.dtype,
    }
    return build("from_torch", cell, weights, sizes["D"], defaults | flags).train(getattr(module, "training", False))


def load_torch(layer: Recurrent, source: Any, *, name: str | None = None) -> None:
    """Put the weights of any source that `from_torch` takes into `layer`. If they don't fit, nothing changes."""
    check_layer("load_torch", layer)
    sizes, cell, weights = _read("load_torch", source, name, getattr(layer.equations, "activation", "tanh"))
    fill(sizes.where, layer, cell, weights, sizes["D"])


def to_torch(layer: Recurrent) -> Any:
    """Return a `torch.nn.RNN`, `GRU` or `LSTM` with the layer's weights and axis order.

    Such a module always returns `output, h_n`. For a layer without `return_sequences`, y is the top layer's `h_n`.
    """
    weights = exported_weights("to_torch", layer, can_project=True)
    cell, D = layer.equations, 2 if layer.bidirectional else 1
    proj_size = int(getattr(cell, "proj_size", 0))
    refuse(
        "to_torch",
        {
            "peephole": cell.vectors,
            f"proj_size={proj_size} (PyTorch needs it below hidden_size)": proj_size >= layer.hidden_size,
            "reset_after=False": isinstance(cell, cells.ResetBeforeGRU),
            f"merge_mode={layer.merge_mode!r}": layer.bidirectional and layer.merge_mode != "concat",
            "go_backwards": layer.go_backwards,
            "stateful": layer.stateful,
        },
    )
    leave_out("to_torch", "recurrent_dropout", layer.recurrent_dropout)
    torch = require("torch", "peers", "to_torch")
    state = {}
    for k, one in enumerate(weights):
        arrays = dict(zip(NAMES, to_rows(cell, CUDNN_ORDER, one), strict=False))
        if one.projection is not None:
            arrays[PROJECTION] = one.projection.T
        for name, array in arrays.items():
            state[f"{name}_{_suffix(k, D)}"] = torch.from_numpy(np.ascontiguousarray(array))

    if isinstance(cell, cells.LSTM):
        make = functools.partial(torch.nn.LSTM, proj_size=proj_size)
    elif isinstance(cell, cells.RNN):
        make = functools.partial(torch.nn.RNN, nonlinearity=cell.activation)
    else:
        make = torch.nn.GRU
    module = make(
        int(layer.input_size),
        int(layer.hidden_size),
        num_layers=int(layer.num_layers),
        bias=weights[0].b is not None,
        batch_first=not layer.time_major,
        dropout=layer.dropout if layer.num_layers > 1 else 0.0,
        bidirectional=D == 2,
        dtype=state["weight_ih_l0"].dtype,
    )
    module.load_state_dict(state)
    return module.train(layer.training)


def _suffix(k: int, directions: int) -> str:
    layer, direction = divmod(k, directions)
    return f"l{layer}_reverse" if direction == 1 else f"l{layer}"


def _read(where: str, source: Any, name: str | None, activation: str | None) -> tuple[Sizes, Cell, list[Weights]]:
    if isinstance(source, str | os.PathLike):
        where = f"{where}: {source}"
        source = _read_safetensors(where, source)
    elif not isinstance(source, Mapping):
        activation, source = getattr(source, "nonlinearity", activation), _module_state(where, source)
    arrays = _one_module(where, source, name)

    D = 2 if "weight_ih_l0_reverse" in arrays else 1
    L = 1
    while f"weight_ih_l{L}" in arrays:
        L += 1
    names = ["weight_ih", "weight_hh"]
    if any(key.startswith("bias_") for key in arrays):
        names += ["bias_ih", "bias_hh"]
    if any(key.startswith(PROJECTION) for key in arrays):
        names.append(PROJECTION)
    expected = {f"{kind}_{_suffix(k, D)}" for k in range(L * D) for kind in names}
    if expected != set(arrays):
        raise ValueError(
            f"{where}: these are not the weights of {L} layer(s) in {D} direction(s). "
            f"Missing: {sorted(expected - set(arrays))}. Unexpected: {sorted(set(arrays) - expected)}."
        )

    sizes = Sizes(where, D=D)
    cell: Cell
    if PROJECTION in names:
        sizes.check("weight_hr_l0", arrays["weight_hr_l0"], "P, H")
        cell, h_size = cells.ProjectedLSTM(sizes["P"]), "P"
    else:
        cell, h_size = _cell(where, np.shape(arrays["weight_hh_l0"]), activation), "H"
        sizes["H"] = np.shape(arrays["weight_hh_l0"])[1]
    sizes["G"] = len(cell.gates)

    layouts = {"weight_hh": f"GH, {h_size}", "bias_ih": "GH", "bias_hh": "GH", PROJECTION: "P, H"}
    weights = []
    for k in range(L * D):
        layouts["weight_ih"] = "GH, I" if k < D else f"GH, D{h_size}"
        keys = {kind: f"{kind}_{_suffix(k, D)}" for kind in names}
        stored = {kind: sizes.stored(key, arrays[key], layouts[kind]) for kind, key in keys.items()}
        projection = stored.pop(PROJECTION).T if PROJECTION in stored else None
        weights.append(from_rows(cell, CUDNN_ORDER, *stored.values())._replace(projection=projection))
    return sizes, cell, weights


def _cell(where: str, shape: tuple[int, ...], activation: str | None) -> Cell:
    gates = shape[0] / shape[1] if len(shape) == 2 and shape[1] else 0
    if gates not in (1, 3, 4):
        raise ValueError(f"{where}: weight_hh_l0 has shape {shape}, expected (GH, H) with G = 1, 3 or 4 gates.")
    if gates > 1:
        return cells.LSTM() if gates == 4 else cells.GRU()
    if activation is None:
        raise ValueError(
            f"{where}: a plain RNN's weights don't record its activation. Pass activation='tanh' or 'relu'."
        )
    return cells.RNN(activation)


def _module_state(where: str, module: Any) -> dict[str, Any]:
    forward = getattr(type(module), "forward", None)
    if getattr(forward, "__module__", "") != "torch.nn.modules.rnn" or not hasattr(module, "num_layers"):
        raise TypeError(
            f"{where}: expected a torch.nn.RNN, GRU or LSTM with PyTorch's own forward, a mapping of arrays, or the "
            f"path of a safetensors file, got {type(module).__name__}. From a whole model, pass the module inside it."
        )
    return dict(module.state_dict())


def _one_module(where: str, state: Mapping[Any, Any], name: str | None) -> dict[str, Any]:
    """Return the arrays of one recurrent module, under their names within it."""
    modules: dict[str, dict[str, Any]] = {}
    for key, value in state.items():
        prefix, _, own = str(key).rpartition(".")
        if own.startswith(RECURRENT):
            modules.setdefault(prefix, {})[own] = value
    if not modules:
        raise ValueError(f"{where}: found no recurrent weights. Expected names that end like 'weight_ih_l0'.")
    return {key: _array(value) for key, value in modules[choose(where, list(modules), name)].items()}


def _array(value: Any) -> Any:
    if not hasattr(value, "cpu"):
        return value
    tensor = value.detach().cpu()  # PyTorch's
    return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()


def _read_safetensors(where: str, path: PathLike) -> dict[str, Any]:
    data = read_file(where, path)
    if data[8:9] != b"{":
        pickled = data.startswith((b"PK", b"\x80"))
        raise ValueError(
            f"{where}: this is {'a zip or a pickle, as torch.save writes' if pickled else 'not a safetensors file'}. "
            "Pickled files can run code, and are never read. Convert one where PyTorch is installed, with "
            "safetensors.torch.save_file(torch.load('model.pt', weights_only=True), 'model.safetensors')."
        )
    try:
        entries = safetensors.deserialize(data)  # type: ignore[no-untyped-call, unused-ignore]
    except safetensors.SafetensorError as error:
        raise ValueError(f"{where}: the file is truncated or damaged ({error}).") from None
    return {key: _decode(where, key, entry) for key, entry in entries if key.rpartition(".")[2].startswith(RECURRENT)}


def _decode(where: str, key: str, entry: dict[str, Any]) -> Any:
    if entry["dtype"] == "BF16":  # which NumPy lacks. It is the upper half of a float32.
        return (np.frombuffer(entry["data"], "<u2").astype("<u4") << 16).view("<f4").reshape(entry["shape"])
    if entry["dtype"] not in ("F16", "F32", "F64"):
        raise ValueError(f"{where}: {key} holds {entry['dtype']}, expected floats. Is the model quantised?")
    return np.frombuffer(entry["data"], f"<f{int(entry['dtype'][1:]) // 8}").reshape(entry["shape"])
