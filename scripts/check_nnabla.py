"""Compare mr.interop.nnabla with the real nnabla's answers, as nnabla_answers.py stored them.

python scripts/check_nnabla.py FOLDER
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

import minirnn as mr

TOLERANCE = 2e-5  # nnabla computes in float32


def differences(path: Path) -> tuple[dict, float, float]:
    """Return the case, and the largest difference in its outputs and in its gradients."""
    with np.load(path, allow_pickle=False) as file:
        stored = dict(file)
    case = json.loads(str(stored["case"]))

    def part(role: str) -> dict[str, np.ndarray]:
        return {key.partition("/")[2]: array for key, array in stored.items() if key.startswith(f"{role}/")}

    inputs = {name: mr.Tensor(array, requires_grad=True) for name, array in part("input").items()}
    doutputs = list(part("doutput").values())
    if case["function"] == "lstm_backward":
        outputs = mr.interop.nnabla.lstm_backward([*doutputs, *inputs.values()], **case["options"])
        loss = sum((gradient * gradient).sum() for gradient in outputs) / 2
    else:
        outputs = getattr(mr.interop.nnabla, case["function"])(**inputs, **case["options"])
        loss = sum((output * doutput).sum() for output, doutput in zip(outputs, doutputs, strict=True))
    gradients = mr.grad(loss, list(inputs.values()))
    return case, largest_difference(outputs, part("output")), largest_difference(gradients, part("gradient"))


def largest_difference(ours: tuple[mr.Tensor, ...], theirs: dict[str, np.ndarray]) -> float:
    pairs = list(zip(ours, theirs.values(), strict=True))
    if any(a.shape != b.shape for a, b in pairs):
        return np.inf
    return float(np.max([np.abs(a.numpy() - b).max() for a, b in pairs]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    paths = sorted(folder.glob("*.npz"))
    if not paths:
        parser.error(f"{folder} holds no answers. Run nnabla_answers.py first")

    results, failures = defaultdict(list), 0
    for path in paths:
        case, *errors = differences(path)
        results[case["function"]].append(errors)
        if not np.max(errors) <= TOLERANCE:
            print(f"{path.name}: {case} differs by {errors[0]:.1e} in outputs and {errors[1]:.1e} in gradients")
            failures += 1
    for function, errors in results.items():
        outputs, gradients = np.max(errors, axis=0)
        print(f"{function}: {len(errors)} configurations, outputs within {outputs:.1e}, gradients {gradients:.1e}")
    print(f"{len(paths) - failures} of {len(paths)} agree with nnabla {case['nnabla']} to {TOLERANCE:.0e}")
    raise SystemExit(1 if failures else 0)


if __name__ == "__main__":
    main()
