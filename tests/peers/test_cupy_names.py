"""CuPy imports without a GPU. So hold what the package asks of it against the real module."""

import ast
import functools
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import minirnn as mr
from minirnn.fuse.gpu import cuda
from tests import stand_in
from tests.fuse.test_persistent import programs, sources

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the peers extra installs CuPy on Linux only")
ROOT = Path(__file__).parents[2]
RECORD = """
import sys, pytest
from tests import stand_in
calls, Log = set(), stand_in.Log
stand_in.Log = lambda: Log(calls=calls)
status = pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[2:]])
open(sys.argv[1], "w", encoding="utf-8").write(repr(sorted(calls)))
sys.exit(status)
"""


def accepts(function, positional, keywords):
    """Compiled functions have no signature, but CuPy starts their docstrings with one."""
    import cupy

    if isinstance(function, cupy.ufunc):
        return set(keywords) <= {"out", "dtype", "casting"} and function.nin <= positional <= function.nargs
    try:
        signature = inspect.signature(function)
    except ValueError:
        return all(re.search(rf"\b{keyword}\b", function.__doc__.splitlines()[0]) for keyword in keywords)
    try:
        signature.bind(*range(positional), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def test_the_check_can_fail():
    import cupy

    assert accepts(cupy.sum, 1, ["axis"]) and not accepts(cupy.sum, 1, ["where"])
    assert not accepts(cupy.add, 2, ["where"]) and not accepts(cupy.ndarray.sum, 1, ["initial"])
    assert not any(hasattr(cupy, name) for name in ("unstack", "vecdot", "errstate"))


def test_every_call_that_reached_the_stand_in_exists_in_cupy(tmp_path):
    import cupy

    folders = ["tests/core", "tests/train", "tests/interop", "tests/fuse", "tests/explain", "tests/check", "tests/zoo"]
    command = [sys.executable, "-c", RECORD, tmp_path / "calls", *folders, "-k", "stand or device or gpu or cuda"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:]
    calls = ast.literal_eval((tmp_path / "calls").read_text("utf-8"))
    assert len({path for path, *_ in calls}) > 50
    assert [call for call in calls if not accepts(functools.reduce(getattr, call[0].split("."), cupy), *call[1:])] == []


def test_every_name_that_the_source_takes_from_the_array_module_exists():
    import cupy

    source = "".join(path.read_text("utf-8") for path in (ROOT / "minirnn").rglob("*.py"))
    names = set(re.findall(r"(?:\bxp|\bcupy|array_module\([\w.]+\))\.(\w+)", source))
    assert {"zeros", "dot", "RawKernel"} <= names and [name for name in names if not hasattr(cupy, name)] == []
    assert [name for name in stand_in.METHODS if not hasattr(cupy.ndarray, name)] == []


def test_with_cupy_and_no_gpu_the_error_says_what_to_check():
    import cupy

    if cupy.is_available():
        pytest.skip("there is a GPU")
    with pytest.raises(RuntimeError, match="nvidia-smi"):
        mr.Tensor(np.ones(1), device="cuda")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cupys_own_compiler_takes_every_kernel(dtype):
    from cupy.cuda import compiler, nvrtc

    try:
        nvrtc.getVersion()
    except Exception:
        pytest.skip("needs the CUDA toolkit's NVRTC")
    for program in programs(dtype):
        for source, names in sources(program):
            whole = cuda.whole_source(source, dtype)
            binary, _ = compiler._NVRTCProgram(whole, method="cubin").compile(("-arch=sm_80",))
            assert all(f".text.{name}".encode() in binary for name in names)
