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


@pytest.mark.parametrize(
    ("path", "absent"),
    [*[(path, [*PEERS, "llvmlite"]) for path in NOTEBOOKS], *[(path, PEERS) for path in NOTEBOOKS[12:]]],
    ids=lambda value: getattr(value, "stem", None) or ("plain" if "llvmlite" in value else "with llvmlite"),
)
def test_notebook(path, absent):
    cells = run(path, first=BARE.format(absent=absent)).cells
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert "not yet" in outputs[-1].data["text/plain"]  # the last exercise graded its starter
