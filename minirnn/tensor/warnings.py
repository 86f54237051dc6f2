"""minirnn's own warnings, for what a program is allowed to do but is unlikely to mean."""

import functools
import sys
import warnings
from pathlib import Path
from types import FrameType


class MinirnnWarning(UserWarning):
    """The program runs on, but probably doesn't do what its author meant."""


class GraphCutWarning(MinirnnWarning):
    """A gradient won't reach a Tensor that asked for one."""


# These only draw, compare or count what they are given, so no gradient could come back through them.
LOOKING_PACKAGES = ("matplotlib", "mpl_toolkits", "numpy.testing", "minirnn.exercises.checker")
LOOKING_FUNCTIONS = {
    "all", "allclose", "any", "argmax", "argmin", "argsort", "array_equal", "array_equiv", "count_nonzero", "isclose",
    "ndim", "nonzero", "ones_like", "save", "savetxt", "savez", "savez_compressed", "shape", "size", "zeros_like",
}  # fmt: skip
WRAPPERS = "minirnn.habits"  # whose functions only pass a user's call on


def warn(message: str, category: type[Warning] = MinirnnWarning) -> None:
    """Warn at the user's own line, however deep in minirnn or another library the cause was noticed."""
    frames = _stack()
    warnings.warn(message, category, stacklevel=_users_frame(frames) + 1)


def taken_by_numpy() -> None:
    """`Tensor.__array__` calls this. The text names no shape or value, so that Python shows it once for a line."""
    frames = _stack()
    user = _users_frame(frames)
    if any(_module(frame).startswith(LOOKING_PACKAGES) for frame in frames[:user]):
        return
    called = frames[user - 1]
    if _module(called).startswith("numpy") and called.f_code.co_name in LOOKING_FUNCTIONS:
        return
    message = (
        "NumPy took a Tensor as a plain array, so no gradient will flow back through the result. To keep the gradient, "
        "join a list of Tensors with mr.ops.stack, collect steps in a list instead of writing hs[t] = h, and write "
        "x @ w instead of x.dot(w). If you only want the values, use t.numpy()."
    )
    outer = [frame.f_code.co_name for frame in frames[user:] if _is_ours(frame)]
    if outer and not outer[-1].startswith("_"):  # gradcheck's verdict needs the warning, even if it was shown before
        message += f" This happened inside {outer[-1]}(), which can't see that route either."
    warn(message, GraphCutWarning)


def called_by_minirnn() -> bool:
    """Was the function that asks this called by minirnn's own code?"""
    return _is_ours(next(frame for frame in _stack()[2:] if _module(frame) != WRAPPERS))


def _stack() -> list[FrameType]:
    """The running functions, from this one's caller outwards."""
    frames = [sys._getframe(1)]
    while frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    return frames


def _users_frame(frames: list[FrameType]) -> int:
    from minirnn.places import INSTALLED, OURS  # not needed until there is something to say

    for libraries in ((*OURS, *INSTALLED), OURS):  # the user's own code may be an installed package
        for k, frame in enumerate(frames):
            if not _is_within(frame.f_code.co_filename, libraries):
                return k
    return 1


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_ours(frame: FrameType) -> bool:
    return _module(frame).startswith("minirnn.") and _module(frame) != WRAPPERS


@functools.cache
def _is_within(file: str, folders: tuple[Path, ...]) -> bool:
    return file.startswith("<frozen") or any(map(Path(file).is_relative_to, folders))
