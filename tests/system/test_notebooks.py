"""Every notebook runs from a clean kernel, in an empty folder, with no network, GPU or other framework."""

import pytest

from scripts.run_notebooks import NOTEBOOKS, run

BARE = """
import socket, sys
sys.modules.update(dict.fromkeys({absent}))
def offline(*arguments):
    raise OSError("a notebook must not use the network")
socket.socket.connect = socket.getaddrinfo = offline

import warnings
from minirnn.explain.listing import MissingMarkerWarning
warnings.simplefilter("error", MissingMarkerWarning)
"""
PEERS = ["torch", "tensorflow", "keras", "jax", "cupy", "onnx", "h5py"]
CHAPTERS = NOTEBOOKS[1:]  # the contents have no code
FUSING = [path for path in CHAPTERS if "mr.fuse" in path.read_text("utf-8")]


@pytest.mark.parametrize(
    ("path", "absent"),
    [*[(path, [*PEERS, "llvmlite"]) for path in CHAPTERS], *[(path, PEERS) for path in FUSING]],
    ids=lambda value: getattr(value, "stem", None) or ("plain" if "llvmlite" in value else "with llvmlite"),
)
def test_notebook(path, absent):
    cells = run(path, first=BARE.format(absent=absent)).cells
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    exercises = [cell for cell in cells if cell.cell_type == "code" and "mr.exercises.check(" in cell.source]
    assert exercises and all("not yet" in cell.outputs[-1].data["text/plain"] for cell in exercises)
