"""The GPU's kernels, as far as they can be tested without a GPU."""

import shutil
import subprocess

import pytest

from minirnn.fuse import generate
from minirnn.fuse.gpu import cuda
from minirnn.fuse.plan import Kernel, plan
from minirnn.symbolic.recording import StepOptions
from tests.cells import ALL


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nvcc_compiles_every_kernel(dtype, tmp_path):
    programs = [plan(cell, StepOptions(True, on, on, on)) for cell in ALL.values() for on in (False, True)]
    kernels = [step for p in programs for step in (*p.forward, *p.backward) if isinstance(step, Kernel)]
    source = "".join(generate.cuda(kernel).replace(kernel.name, f"k{n}", 1) for n, kernel in enumerate(kernels))
    (tmp_path / "all.cu").write_text(cuda.whole_source(source, dtype), encoding="utf-8")
    done = subprocess.run(["nvcc", "--ptx", "all.cu"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    ptx = (tmp_path / "all.ptx").read_text(encoding="utf-8")
    assert ptx.count(".entry") == len(kernels)
