"""The stepper: a trace as a list of stops, for stepper.js to show, and a plain table for where scripts can't run."""

import ast
import json
import math
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from minirnn.display import Block, Report
from minirnn.explain.equations import Equation, Pieces, equation
from minirnn.explain.recording import Arrays
from minirnn.explain.scan_trace import ScanTrace
from minirnn.explain.statements import Statement, only_statement
from minirnn.files import PathLike, write_atomically
from minirnn.guards.arguments import check_size
from minirnn.ops.time_loop import backward_step, forward_step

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
        windows = [window.data() for window in self._windows]
        if len(self._scans) > MOST_SCANS:
            for window in windows:
                window["note"] = f"Showing the first {MOST_SCANS} of {len(self._scans)} scans. {window['note']}"
        data = json.dumps(windows, separators=(",", ":"), allow_nan=False)
        data = data.replace("<", "\\u003c").replace("$", "\\u0024")  # so that no name ends the script, or starts maths
        folder = resources.files("minirnn.explain")
        script, style = ((folder / name).read_text("utf-8") for name in ("stepper.js", "stepper.css"))
        return (
            f'<div class="minirnn-stepper">{super()._repr_html_()}'
            "<p><i>This is the static view. Run the cell, or trust the notebook, to step through it.</i></p>"
            f'<script type="application/json">{data}</script>'
            f"<script>{script.replace('STYLE', json.dumps(style), 1)}</script></div>"
        )


class _Window:
    """The part of one scan that is shown."""

    def __init__(self, scan: ScanTrace, start: int | None, steps: int, rows: int, units: int) -> None:
        self.scan, self.rows, self.units = scan, min(rows, scan.B), min(units, scan._units)
        start = max(scan.T - steps, 0) if start is None else start
        self.steps = range(start, min(start + steps, scan.T))

    def note(self) -> str:
        """What the window leaves out."""
        scan, parts = self.scan, []
        if len(self.steps) < scan.T:
            parts.append(f"steps {self.steps[0]} to {self.steps[-1]} of {scan.T}")
        if self.rows < scan.B:
            parts.append(f"{self.rows} of {scan.B} rows")
        if self.units < scan._units:
            parts.append(f"{self.units} of {scan._units} units")
        return f"Showing {', '.join(parts)}. trace.stepper(...) moves the window." if parts else ""

    def data(self) -> dict[str, Any]:
        scan, states = self.scan, self.scan.cell.states
        patterns = ["{}", "{}_prev", "d{}", "d{}_output", "d{}_next", "d{}_prev"]
        pictured = [*scan.cell.gates, *[pattern.format(s) for s in scan._shapes.carried for pattern in patterns]]
        stops = [stop for t in self.steps for stop in self.forward(t)]
        if scan.has_gradients:
            stops += [stop for t in reversed(self.steps) for stop in self.backward(t)]
        return {
            "label": scan.label,
            "note": self.note(),
            "output": scan._output,
            "states": states,
            "gates": [gate for gate in scan.cell.gates if gate in scan.names and gate not in states],
            "rows": self.rows,
            "units": self.units,
            "steps": [
                {
                    "t": t,
                    "positions": scan.positions[t, : self.rows].tolist(),
                    "valid": scan.mask[t, : self.rows].tolist(),
                    "values": self.numbers({name: x for name, x in scan._steps[t].values.items() if name in pictured}),
                }
                for t in self.steps
            ],
            "stops": stops,
        }

    def forward(self, t: int) -> Iterator[dict[str, Any]]:
        yield from self.lines("forward", t)
        if not self.scan.mask[t, : self.rows].all():
            yield self.masked("forward", t, only_statement(forward_step, _applies_the_mask), "{}", "{}_prev")

    def backward(self, t: int) -> Iterator[dict[str, Any]]:
        values, total = self.scan._steps[t].values, f"d{self.scan._output}"
        if f"{total}_output" in values:
            remark = "The state was used twice, as this step's output and by the next step, so it gets two gradients."
            if self.scan._output not in self.scan.cell.states:
                remark = (
                    "The output is no state. The next step sends it a gradient only if it is masked, and repeats it."
                )
            reads = {name: values[name] for name in (f"{total}_output", f"{total}_next")}
            added = Equation([[f"{total}_output"], " + ", [f"{total}_next"]], reads, remark=remark)
            yield self.stop(
                "backward", t, "sum", only_statement(backward_step, _adds_dy), added, {total: values[total]}
            )
        yield from self.lines("backward", t)
        if not self.scan.mask[t, : self.rows].all():
            yield self.masked("backward", t, only_statement(backward_step, _applies_the_mask), "d{}_prev", "d{}")

    def lines(self, direction: str, t: int) -> Iterator[dict[str, Any]]:
        step = self.scan._steps[t]
        for line in step.lines[direction]:
            if not line.only_calls("load", "vector", "matrix"):
                written = equation(line, self.scan._cell_as_run, step.readable)
                yield self.stop(direction, t, "cell", line.statement, written, line.assigned)

    def masked(self, direction: str, t: int, line: Statement, result: str, copied: str) -> dict[str, Any]:
        """`result` and `copied` are patterns for each state's names, such as "d{}_prev"."""
        values, carried = self.scan._steps[t].values, self.scan._shapes.carried
        pieces: Pieces = [piece for s in carried for piece in (", ", [copied.format(s)])][1:]
        reads = {name: values[name] for name in map(copied.format, carried)}
        results = {name: values[name] for name in map(result.format, carried)}
        return self.stop(direction, t, "mask", line, Equation(pieces, reads), results)

    def stop(
        self, direction: str, t: int, kind: str, line: Statement, written: Equation, results: Arrays
    ) -> dict[str, Any]:
        shapes = {name: x.shape for name, x in (written.reads | results).items()}
        usual = ((self.scan.B, self.scan.H), (self.scan.H,))
        # Entry k of a matrix doesn't go with entry k of a value that was broadcast along one of its axes.
        aligned = kind == "mask" or all(len(shape) <= 2 for shape in shapes.values()) or len({*shapes.values()}) == 1
        return {
            "direction": direction,
            "t": t,
            "kind": kind,
            "place": line.place,
            "source": line.text,
            "equation": written.pieces,
            "elementwise": written.elementwise and aligned,
            "remark": written.remark,
            "reads": self.numbers(written.reads),
            "results": self.numbers(results),
            "shapes": [(name, shape) for name, shape in shapes.items() if shape not in usual],
        }

    def numbers(self, arrays: Arrays) -> list[tuple[str, Any]]:
        """Each array's shown rows and units, to four digits. JSON has no NaN or infinity, so those go as text."""
        return [
            (name, [[float(f"{v:.4g}") if math.isfinite(v) else str(v) for v in row] for row in self.shown(x)])
            for name, x in arrays.items()
        ]

    def shown(self, x: NDArray[Any]) -> NDArray[Any]:
        """`x` as (rows, units), or with fewer units if it is narrow. A matrix is read row after row."""
        B = self.scan.B
        if x.shape[:1] == (B,) and x.shape != (self.scan.H,):
            table = x.reshape(B, -1)
        else:  # a weight, which is the same for every row
            table = np.broadcast_to(x.ravel(), (B, x.size))
        return table[: self.rows, : self.units].astype(float)


def _adds_dy(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(targets=[ast.Subscript()], value=ast.BinOp(op=ast.Add())):
            return True
    return False


def _applies_the_mask(statement: ast.stmt) -> bool:
    match statement:
        case ast.Return(value=ast.ListComp(elt=ast.Call(func=ast.Attribute(attr="where")))):
            return True
    return False
