"""minirnn where packages are missing, as in a browser. tests/site runs it in a real one."""

import subprocess
import sys

import numpy as np
import pytest

import minirnn as mr
from minirnn.explain.figures import pyplot


def test_every_package_imports_and_a_trace_works_with_no_compiled_package_but_numpy():
    program = (
        "import sys; sys.modules.update(safetensors=None, threadpoolctl=None, llvmlite=None, pydoc_data=None)\n"
        "import minirnn as mr; [getattr(mr, name) for name in mr.__all__]\n"
        "with mr.trace() as trace: mr.layers.RNN(1, 1)([[[1.0]]]).sum().backward()\n"
        "print(trace['dh'].item(), mr.fuse.available())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["1.0", "False"]


def test_what_is_missing_is_named(monkeypatch, tmp_path):
    path, layer = tmp_path / "a.safetensors", mr.layers.RNN(1, 1)
    mr.train.save(path, layer)
    for name in ("safetensors", "safetensors.numpy", "pydoc_data.topics"):
        monkeypatch.setitem(sys.modules, name, None)
    for use in (mr.train.save, mr.train.load, lambda path, layer: mr.interop.from_torch(path)):
        with pytest.raises(ImportError, match=r"needs safetensors.*pip install \.$"):
            use(path, layer)
    with pytest.raises(ImportError, match="without pydoc_data"):
        mr.train.python_reference()


def test_only_in_a_browser_does_a_note_take_a_plots_place(monkeypatch, capsys):
    assert mr.explain.plot_layout([[1, 0]]) and pyplot().__name__ == "matplotlib.pyplot"
    for name in ("matplotlib", "matplotlib.figure", "matplotlib.pyplot"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match="Plotting needs matplotlib"):
        mr.explain.plot_layout([[1, 0]])

    monkeypatch.setattr(sys, "platform", "emscripten")
    for figure in (mr.explain.plot_layout([[1, 0]]), mr.explain.plot_singular_values(np.ones((2, 1, 1)))):
        assert not figure and "lacks Matplotlib" in repr(figure)
    plt = pyplot()
    _, (left, right) = plt.subplots(1, 2, figsize=(8, 3))
    left.plot([1, 2])
    right.set(xlabel="step")
    plt.show()
    assert "lacks Matplotlib" in capsys.readouterr().out
