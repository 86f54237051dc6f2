"""Stopping SymPy when it has run for too long.

SymPy has no time limit of its own, and signals, threads and processes are each missing on some platform. So we use
the hook that Python gives to debuggers, and look at the clock whenever a function is called.
"""

import inspect
import sys
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any


class OutOfTime(BaseException):
    """Like KeyboardInterrupt, this passes through any `except Exception` on its way out."""


def run_within(seconds: float, work: Callable[[], None]) -> None:
    """Run `work`, and raise OutOfTime at its first call into SymPy after `seconds`."""
    deadline, debugger = time.monotonic() + seconds, sys.gettrace()

    def on_call(frame: FrameType, event: str, arg: Any) -> Any:
        if time.monotonic() >= deadline and _can_stop_in(frame):
            raise OutOfTime
        # Multiplying out a high power is one long loop that calls nothing, so there we ask to be told of every line.
        return on_call if frame.f_code.co_name == "multinomial_coefficients" else None

    sys.settrace(on_call)  # set and put back within one call, or a coverage tool would lose its place
    try:
        work()
    finally:
        sys.settrace(debugger)


def _can_stop_in(frame: FrameType) -> bool:
    """Python ignores an exception in a generator that is being discarded, and an import must not be left half done."""
    if not frame.f_globals.get("__name__", "").startswith("sympy.") or frame.f_code.co_flags & inspect.CO_GENERATOR:
        return False
    return not any(
        caller.f_code.co_name == "<module>" and caller.f_globals.get("__name__", "").startswith("sympy.")
        for caller, _ in traceback.walk_stack(frame)
    )
