"""The warnings, for checks outside the engine. They are defined in `tensor`, which raises some of them itself."""

from minirnn.tensor.warnings import GraphCutWarning, MinirnnWarning, warn

__all__ = ["GraphCutWarning", "MinirnnWarning", "warn"]
