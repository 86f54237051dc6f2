"""Derivatives that travel forward: whole Jacobians, forward mode, and real-time recurrent learning.

All three are made from the ops' own backward methods. Read `matrix.py`, then `forward_mode.py`, then `rtrl.py`.
"""

from minirnn.jacobians.forward_mode import jvp
from minirnn.jacobians.matrix import jacobian
from minirnn.jacobians.rtrl import RTRL

__all__ = ["RTRL", "jacobian", "jvp"]
