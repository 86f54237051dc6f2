"""Run the real nnabla on random inputs, and store what went in and what came out. `make test-nnabla` calls this.

    python scripts/nnabla_answers.py FOLDER

nnabla needs Python 3.10 and minirnn 3.11, so this imports no minirnn. check_nnabla.py reads the files.
"""

import argparse
import itertools
import json
from pathlib import Path

import nnabla as nn
import nnabla.functions as F
import numpy as np

T, B, I, H = 6, 2, 3, 5
GATE_AXIS = {"lstm": (4,), "gru": (3,), "rnn": ()}
CELLS = [("lstm", {}), ("gru", {}), ("rnn", {"nonlinearity": "tanh"}), ("rnn", {"nonlinearity": "relu"})]
rng = np.random.default_rng(0)


def draw(shape: tuple[int, ...]) -> nn.Variable:
    variable = nn.Variable.from_numpy_array(rng.uniform(-0.5, 0.5, shape).astype(np.float32), need_grad=True)
    variable.grad.zero()
    return variable


def draw_inputs(function: str, L: int, D: int, bias: bool) -> dict[str, nn.Variable]:
    gates = GATE_AXIS[function]
    shapes = {"x": (T, B, I), "h": (L, D, B, H)}
    if function == "lstm":
        shapes["c"] = (L, D, B, H)
    shapes["weight_l0"] = (D, *gates, H, I + H)
    if L > 1:
        shapes["weight"] = (L - 1, D, *gates, H, D * H + H)
    if bias:
        shapes["bias"] = (L, D, H) if function == "rnn" else (L, D, 4, H)
    return {name: draw(shape) for name, shape in shapes.items()}


def run(function: str, inputs: dict[str, nn.Variable], options: dict, second_order: bool) -> dict[str, np.ndarray]:
    """Differentiate sum(output * doutput). For the second order, differentiate half its squared gradient instead."""
    outputs = getattr(F, function)(**inputs, **options)
    doutputs = [draw(output.shape) for output in outputs]
    if second_order:  # nn.grad calls nnabla's lstm_backward
        outputs = nn.grad(list(outputs), list(inputs.values()), grad_outputs=doutputs)
        loss = sum(F.sum(gradient * gradient) for gradient in outputs) / 2
    else:
        loss = sum(F.sum(output * doutput) for output, doutput in zip(outputs, doutputs, strict=True))
    loss.forward()
    arrays = {f"output/{k}": output.d.copy() for k, output in enumerate(outputs)}
    for variable in inputs.values():
        variable.grad.zero()
    loss.backward()
    arrays |= {f"doutput/{k}": doutput.d for k, doutput in enumerate(doutputs)}
    arrays |= {f"input/{name}": variable.d for name, variable in inputs.items()}
    return arrays | {f"gradient/{name}": variable.g for name, variable in inputs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    kinds = [(*cell, False) for cell in CELLS] + [("lstm", {}, True)]
    for k, (kind, L, D, bias) in enumerate(itertools.product(kinds, (1, 2, 3), (1, 2), (True, False))):
        function, settings, second_order = kind
        options = settings | {"num_layers": L, "bidirectional": D == 2}
        arrays = run(function, draw_inputs(function, L, D, bias), options, second_order)
        case = {"function": "lstm_backward" if second_order else function, "options": options, "nnabla": nn.__version__}
        np.savez(folder / f"{k:02}.npz", case=json.dumps(case), **arrays)


if __name__ == "__main__":
    main()
