"""What a recurrent cell is: the maths of one time step, forward and backward.

Each gate k has a pre-activation made of an input part and a recurrent part,

    a_k = p_k + q_k        p_k = x w_k + b_k        q_k = h u_k + e_k

and the cell asks the `Step` that it is handed for these. So the matrix products, the weight
gradients, the mask and the loop over time are written once, for every cell. (e is an optional
second bias. Only the reset-after GRU needs it.)
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minirnn.tensor import Array


class Cell:
    """Subclass this, name the gates and states, and write one step.

        class Leaky(Cell):
            gates = ("g",)

            def forward(self, step, h_prev):
                g = np.tanh(step.affine(h_prev))
                step.save(g=g)
                return 0.9 * h_prev + 0.1 * g

            def backward(self, step, dh):
                g = step.load("g")
                da_g = 0.1 * dh * (1 - g * g)
                return 0.9 * dh + step.affine_backward(g=da_g)

    `forward` takes the previous states and returns the new ones. `backward` takes the loss's gradient
    with respect to the new states and returns it for the previous ones. Every value is (B, H), unless the
    cell says otherwise. Use operators, `mr.sigmoid` and NumPy's functions: then the same code also runs on
    a GPU, on Tensors, on symbols and as a fused kernel.
    """

    gates: tuple[str, ...] = ()  # the blocks of w, u and b, in order
    states: tuple[str, ...] = ("h",)  # what is carried to the next step; u is sized for the first

    forward: Callable[..., Any]
    backward: Callable[..., Any]

    # Most cells need none of the rest.

    vectors: tuple[str, ...] = ()  # further weights with one number per unit, such as peepholes
    matrices: tuple[str, ...] = ()  # further weights of any shape, such as a projection
    output_name: str | None = None  # the first state, unless this names another, or a value returned after the states
    has_u: bool = True
    has_second_bias: bool = False

    def gate_widths(self, H: int) -> dict[str, int]:
        """The gates that are not H wide."""
        return {}

    def shapes(self, H: int) -> dict[str, tuple[int, ...]]:
        """The matrices that are not (H, H), and the states and output that are not (H,) after the batch axis."""
        return {}

    def initial_state(self, H: int) -> dict[str, Any]:
        """The states that don't start at zero. Each value is broadcast over the batch."""
        return {}

    def initial_weights(self, H: int, rng: np.random.Generator) -> dict[str, Any]:
        """Starting values for vectors and matrices, by name, and for a gate f's blocks as "w_f", "u_f" and "b_f"."""
        return {}

    def draw(self, T: int, B: int, H: int, rng: np.random.Generator) -> dict[str, Any]:
        """In training, the random numbers for one sequence, each (T, B, ...). A step reads its own with `drawn`."""
        return {}

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


class Step:
    """What a cell can ask for during one time step.

    Whatever forward takes from here has a matching `_backward` method, to be called once with its
    gradient, by name. A method asked for one thing returns it alone, and for several, a sequence.
    Naming no gates means all of them. The gates of one product must be neighbours in `Cell.gates`.
    """

    training: bool = True  # False after `layer.eval()`

    def affine(self, h: Array, *gates: str) -> Any:
        """a = x w + b + h u + e, for each of `gates`."""
        p, q = several(self.input(*gates)), several(self.recurrent(h, *gates))
        return one_or_several([p_k + q_k for p_k, q_k in zip(p, q, strict=True)])

    def affine_backward(self, **da: Array) -> Array:
        """Take da for each gate of one `affine` call, and return the gradient of its h, which is da uᵀ."""
        self.input_backward(**da)
        return self.recurrent_backward(**da)

    def input(self, *gates: str) -> Any:
        """p = x w + b alone, for a cell that treats the two parts differently."""
        raise NotImplementedError

    def input_backward(self, **dp: Array) -> None:
        """Take dp for each gate of an `input` call."""
        raise NotImplementedError

    def recurrent(self, h: Array, *gates: str) -> Any:
        """q = h u + e alone."""
        raise NotImplementedError

    def recurrent_backward(self, **dq: Array) -> Array:
        """Take dq for each gate of one `recurrent` call, and return the gradient of its h, which is dq uᵀ."""
        raise NotImplementedError

    def vector(self, *names: str) -> Any:
        """The weights listed in `Cell.vectors`, each (H,)."""
        raise NotImplementedError

    def vector_backward(self, **dv: Array) -> None:
        """Take each vector's gradient row by row, (B, H). The scan sums over rows and steps."""
        raise NotImplementedError

    def matrix(self, *names: str) -> Any:
        """The weights listed in `Cell.matrices`."""
        raise NotImplementedError

    def matrix_backward(self, **dm: Array) -> None:
        """Take each matrix's gradient at this step, in the matrix's own shape. The scan sums over steps."""
        raise NotImplementedError

    def drawn(self, *names: str) -> Any:
        """This step's part of what `Cell.draw` returned. There is none unless `training` is true."""
        raise NotImplementedError

    def save(self, **values: Array) -> None:
        """Keep values for this step's backward."""
        raise NotImplementedError

    def load(self, *names: str) -> Any:
        """What forward saved at this step."""
        raise NotImplementedError


def several(values: Any) -> Sequence[Array]:
    return values if isinstance(values, (tuple, list)) else (values,)


def one_or_several(values: Sequence[Array]) -> Any:
    return values[0] if len(values) == 1 else values


def pick(values: dict[str, Array], names: Sequence[str]) -> Any:
    """The values with these names, or all of them."""
    return one_or_several([values[name] for name in names or values])
