"""The checks that stand between a user and the core, so that the core can be read without them.

Nothing here computes a result. Each check either passes, or raises an error that names the cause and the fix.
"""

from minirnn.guards.cell_code import GuardedCell

__all__ = ["GuardedCell"]
