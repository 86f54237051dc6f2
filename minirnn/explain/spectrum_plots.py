"""Plots of what `step_jacobians` returns. Each takes that, or a dict of them to compare, and returns a figure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minirnn.explain.figures import GREY, figure, literal
from minirnn.explain.spectra import RESOLUTION, checked_jacobians, product_spectrum
from minirnn.tensor import TensorLike

MOST_LINES = 8


def plot_singular_values(jacobians: TensorLike | Mapping[str, TensorLike]) -> Any:
    """How much each step, on its own, can stretch or shrink a gradient."""
    fig, (ax,) = figure(height=2.8)
    for k, (label, J) in enumerate(_named("plot_singular_values", jacobians).items()):
        values = np.linalg.svd(J, compute_uv=False)
        _draw(ax, np.arange(len(J)), np.where(values > RESOLUTION * values[:, :1], values, np.nan), k, label)
    ax.set(xlabel="step", ylabel="singular values of\nthe step's Jacobian", yscale="log")
    return _finished(fig, ax, unchanged=1)


def plot_jacobian_products(jacobians: TensorLike | Mapping[str, TensorLike]) -> Any:
    """How much the last 1, 2, 3, ... steps together can. A line ends when it falls under 1e-12 of the largest."""
    fig, (ax,) = figure(height=3)
    for k, (label, J) in enumerate(_named("plot_jacobian_products", jacobians).items()):
        _draw(ax, np.arange(1, len(J) + 1), product_spectrum(J), k, label)
    ax.set(xlabel="lag: steps back from the end", ylabel="singular values of\nthe Jacobians' product")
    ax.yaxis.set_major_formatter(lambda power, _: f"$10^{{{power:g}}}$")  # the values may be beyond any float
    ax.locator_params("y", integer=True)
    return _finished(fig, ax, unchanged=0)


def _named(where: str, jacobians: Any) -> dict[str, NDArray[Any]]:
    named = jacobians if isinstance(jacobians, Mapping) else {"the largest": jacobians}
    if not named:
        raise ValueError(f"{where}: the dict is empty. Give it what step_jacobians returns, under a label.")
    return {literal(label): checked_jacobians(where, J) for label, J in named.items()}


def _draw(ax: Any, steps: NDArray[Any], values: NDArray[Any], k: int, label: str) -> None:
    """The largest as a thick line, and an even selection of the others as thin ones."""
    colour, N = f"C{k % 10}", values.shape[1]
    ax.plot(steps, values[:, 0], color=colour, linewidth=2, label=label, marker="o" if len(steps) == 1 else None)
    others = np.linspace(0, N - 1, min(N, MOST_LINES)).round().astype(int)[1:]
    if len(others):
        ax.plot(steps, values[:, others], color=colour, linewidth=0.7, alpha=0.45)


def _finished(fig: Any, ax: Any, unchanged: float) -> Any:
    ax.axhline(unchanged, color=GREY, linewidth=0.8, linestyle="--")
    ax.locator_params("x", integer=True)
    thick = [line for line in ax.lines if line.get_linewidth() == 2]
    fig.legend(handles=thick, frameon=False, fontsize="small", loc="outside upper center", ncols=min(len(thick), 4))
    return fig
