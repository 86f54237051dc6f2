"""minirnn's own warnings, for what a program is allowed to do but is unlikely to mean."""

import functools
import sys
import warnings
from pathlib import Path
from types import FrameType

from minirnn.places import INSTALLED, OURS


class MinirnnWarning(UserWarning):
    """The program runs on, but probably doesn't do what its author meant."""


class GraphCutWarning(MinirnnWarning):
    """A gradient won't reach a Tensor that asked for one."""


def warn(message: str, category: type[Warning] = MinirnnWarning) -> None:
    """Warn at the user's own line, however deep in minirnn or another library the cause was noticed."""
    files = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    for libraries in ((*OURS, *INSTALLED), OURS):  # the user's own code may be an installed package
        for level, file in enumerate(files, start=1):
            if not _is_within(file, libraries):
                return warnings.warn(message, category, stacklevel=level)
    return warnings.warn(message, category, stacklevel=2)


@functools.cache
def _is_within(file: str, folders: tuple[Path, ...]) -> bool:
    return file.startswith("<frozen") or any(map(Path(file).is_relative_to, folders))
