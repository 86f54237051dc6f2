"""Catching what an answer prints."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

MOST_BYTES = 1500


@contextmanager
def caught() -> Iterator[Callable[[], str]]:
    """Yield a function that returns what was printed. The stream is a real one, with `buffer` and `reconfigure`."""
    kept = _FirstBytes()
    stream = io.TextIOWrapper(kept, "utf-8", "backslashreplace", newline="\n", write_through=True)
    with redirect_stdout(stream), redirect_stderr(stream):
        yield lambda: kept.getvalue().decode("utf-8", "replace").rstrip()


class _FirstBytes(io.BytesIO):
    """Keeps only the start, since a print inside an endless loop would fill the memory."""

    def write(self, data: Any) -> int:
        super().write(data[: max(MOST_BYTES - self.tell(), 0)])
        return len(data)

    def close(self) -> None:
        """A wrapper closes its buffer when it is discarded, and the text is still needed then."""
