"""Importing what may be missing, with advice on how to get it."""

import importlib
import sys
from typing import Any


def in_browser() -> bool:
    """Is this Pyodide? It has no threads, no processes and no compiler, and its NumPy multiplies matrices slowly."""
    return sys.platform == "emscripten"


def require(module: str, extra: str | None, purpose: str, advice: str = "") -> Any:
    """Import `module`, which `purpose` needs. minirnn's optional `extra` provides it, or with None, minirnn itself."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        target = "." if extra is None else f'".[{extra}]"'
        remedy = f"In a clone of minirnn, run: python -m pip install {target} {advice}".rstrip()
        if in_browser():
            remedy = f"This browser's Python lacks it, so run this on your own computer. {remedy}"
        raise ImportError(
            f"{purpose} needs {module.partition('.')[0]}, which could not be imported ({error}). {remedy}"
        ) from None
