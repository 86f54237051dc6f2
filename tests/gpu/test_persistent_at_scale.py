"""The persistent kernels at sizes that only a real GPU has the threads for. The small ones are in tests/fuse."""

import numpy as np
import pytest

import minirnn as mr
from tests.cells import results
from tests.conftest import GPU
from tests.fuse.test_persistent import CELLS, awkward, compare

pytestmark = pytest.mark.skipif(GPU != "cuda", reason="needs a GPU: run `make test-gpu`")


@pytest.mark.parametrize("name", CELLS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("B", "T", "H"), [(1, 12, 1), (9, 7, 33), (300, 5, 64), (32, 12, 181)])
@pytest.mark.parametrize("masked", [False, True])
def test_they_give_the_plain_paths_numbers(name, dtype, B, T, H, masked, gpu):
    t, flags = awkward(name, gpu, B, T, H, dtype)
    if not masked:
        t["x"] = mr.Tensor(np.nan_to_num(t["x"].numpy()), True, device=gpu)
        flags = {"return_sequences": True}
    compare(CELLS[name], t, **flags)


@pytest.mark.parametrize("name", ["lstm", "reset-before gru", "layer norm"])
def test_every_run_gives_the_same_bits(name, gpu):
    t, flags = awkward(name, gpu, B=64, T=50, H=256, dtype="float32")
    with mr.fused(persistent=True):
        first, *others = (results(CELLS[name], t, **flags) for _ in range(5))
    for other in others:
        for a, b in zip(other, first, strict=True):
            np.testing.assert_array_equal(a, b)
