"""The stepper: a trace as a list of stops, for stepper.js to show, and a plain table for where scripts can't run."""

import json
import math
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minirnn.display import Block, Report
from minirnn.explain.equations import Pieces, equation
from minirnn.explain.lines import Statement, statement_with
from minirnn.explain.scan_trace import ScanTrace
from minirnn.files import PathLike, write_atomically
from minirnn.guards.arguments import check_size
from minirnn.ops.cell import backward_step, forward_step

MOST_SCANS = 8
PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Backpropagation through time</title>
<style>
:root {{ color-scheme: light dark; font-family: system-ui, sans-serif }}
body {{ max-width: 64em; margin: 1em auto; padding: 0 1em }}
</style>
<body data-minirnn-page>{}</body>
</html>
"""


class Stepper(Report):
    def __init__(self, scans: Sequence[ScanTrace], start: int | None, steps: int, rows: int, units: int) -> None:
        check_size("stepper", steps=steps, rows=rows, units=units)
        self._scans = [scan for scan in scans if scan.T * scan.B]
        if not self._scans:
            raise ValueError("This trace has no recurrent op with any steps. Run one inside `with mr.trace()`.")
        if start is not None and not 0 <= start < min(scan.T for scan in self._scans):
            raise ValueError(f"stepper: start must be a step of every scan, counting from 0, got {start!r}.")
        self._windows = [_Window(scan, start, steps, rows, units) for scan in self._scans[:MOST_SCANS]]

    def save(self, path: PathLike) -> None:
        """Write one HTML page that needs no kernel and no network."""
        write_atomically(path, PAGE.format(self._repr_html_()).encode("utf-8"))

    def blocks(self) -> list[Block]:
        return [block for window in self._windows for block in window.scan.blocks()]

    def _repr_html_(self) -> str:
        more = f"Showing the first {MOST_SCANS} of {len(self._scans)} scans. " * (len(self._scans) > MOST_SCANS)
        data = json.dumps([window.data(more) for window in self._windows], separators=(",", ":"), allow_nan=False)
        folder = resources.files("minirnn.explain")
        script, style = ((folder / name).read_text("utf-8") for name in ("stepper.js", "stepper.css"))
        data = data.replace("<", "\\u003c").replace(
            "$", "\\u0024"
        )  # so that no name can end the script, or start maths
        return (
            f'<div class="minirnn-stepper">{super()._repr_html_()}'
            "<p><i>This is the static view. Run the cell, or trust the notebook, to step through it.</i></p>"
            f'<script type="application/json">{data}</script>'
            f"<script>{script.replace('STYLE', json.dumps(style), 1)}</script></div>"
        )


class _Window:
    """The part of one scan that is shown."""

    def __init__(self, scan: ScanTrace, start: int | None, steps: int, rows: int, units: int) -> None:
        self.scan, self.rows, self.units = scan, min(rows, scan.B), min(units, scan.H)
        start = max(scan.T - steps, 0) if start is None else start
        self.steps = range(start, min(start + steps, scan.T))

    def data(self, more: str) -> dict[str, Any]:
        scan, states = self.scan, self.scan.cell.states
        cut = [f"steps {self.steps[0]} to {self.steps[-1]} of {scan.T}"] * (len(self.steps) < scan.T)
        cut += [f"{self.rows} of {scan.B} rows"] * (self.rows < scan.B)
        cut += [f"{self.units} of {scan.H} units"] * (self.units < scan.H)
        patterns = ["{}", "{}_prev", "d{}", "d{}_output", "d{}_next", "d{}_prev"]
        drawn = [*scan.cell.gates, *[pattern.format(s) for s in states for pattern in patterns]]
        stops = [stop for t in self.steps for stop in self.forward(t)]
        stops += [stop for t in reversed(self.steps) for stop in self.backward(t)] if scan.has_gradients else []
        return {
            "label": scan.label,
            "note": more + f"Showing {', '.join(cut)}. trace.stepper(...) moves the window." * bool(cut),
            "states": states,
            "gates": [gate for gate in scan.cell.gates if gate in scan.names and gate not in states],
            "rows": self.rows,
            "units": self.units,
            "steps": [
                {
                    "t": t,
                    "positions": scan.positions[t, : self.rows].tolist(),
                    "valid": scan.mask[t, : self.rows].tolist(),
                    "values": self.numbers({name: x for name, x in scan._values[t].items() if name in drawn}),
                }
                for t in self.steps
            ],
            "stops": stops,
        }

    def forward(self, t: int) -> Iterator[dict[str, Any]]:
        yield from self.lines("forward", t)
        if not self.scan.mask[t, : self.rows].all():
            yield self.masked("forward", t, statement_with(forward_step, "np.where"), "{}", "{}_prev")

    def backward(self, t: int) -> Iterator[dict[str, Any]]:
        values, total = self.scan._values[t], f"d{self.scan.cell.states[0]}"
        pieces: Pieces = [[f"{total}_output"], " + ", [f"{total}_next"]]
        line = statement_with(backward_step, "+ dy_k")
        yield self.stop("backward", t, "sum", line, pieces, True, values, {total: values[total]})
        yield from self.lines("backward", t)
        if not self.scan.mask[t, : self.rows].all():
            yield self.masked("backward", t, statement_with(backward_step, "ds_prev, ds)"), "d{}_prev", "d{}")

    def lines(self, direction: str, t: int) -> Iterator[dict[str, Any]]:
        for line in self.scan._lines[direction, t]:
            if ".vector(" not in line.statement.text or not all(x.ndim == 1 for x in line.assigned.values()):
                pieces, elementwise = equation(line, self.scan.cell)
                yield self.stop(direction, t, "cell", line.statement, pieces, elementwise, line.before, line.assigned)

    def masked(self, direction: str, t: int, line: Statement, result: str, copied: str) -> dict[str, Any]:
        values, states = self.scan._values[t], self.scan.cell.states
        pieces: Pieces = [piece for s in states for piece in (", ", [copied.format(s)])][1:]
        results = {result.format(s): values[result.format(s)] for s in states}
        return self.stop(direction, t, "mask", line, pieces, True, values, results)

    def stop(
        self,
        direction: str,
        t: int,
        kind: str,
        line: Statement,
        pieces: Pieces,
        elementwise: bool,
        before: dict[str, NDArray[Any]],
        results: dict[str, NDArray[Any]],
    ) -> dict[str, Any]:
        read = {piece[0]: before[piece[0]] for piece in pieces if isinstance(piece, list) and piece[0] in before}
        return {
            "direction": direction,
            "t": t,
            "kind": kind,
            "place": line.place,
            "source": line.text,
            "equation": pieces,
            "elementwise": elementwise,
            "reads": self.numbers(read),
            "results": self.numbers(results),
        }

    def numbers(self, arrays: dict[str, NDArray[Any]]) -> list[tuple[str, Any]]:
        """Each array's shown rows and units, to four digits. JSON has no NaN or infinity, so those go as text."""
        B, H = self.scan.B, self.scan.H
        fitting = {name: x for name, x in arrays.items() if x.shape in ((B, H), (H,), (B, 1), ())}
        shown = {
            name: np.broadcast_to(x, (B, H))[: self.rows, : self.units].astype(float) for name, x in fitting.items()
        }
        return [
            (name, [[float(f"{v:.4g}") if math.isfinite(v) else str(v) for v in row] for row in x])
            for name, x in shown.items()
        ]
