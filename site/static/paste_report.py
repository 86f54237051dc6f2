"""Run a visitor's code, and describe what `mr.debug` found as plain data, for paste.js to draw."""

import io
import json
import linecache
import sys
import textwrap
import traceback
from contextlib import redirect_stderr, redirect_stdout
from types import ModuleType

import numpy as np

import minirnn as mr
from minirnn.check import debug
from minirnn.display import Code, Headline, Source, Table
from minirnn.terminal import printable

FILE = "your_code.py"
MOST_PRINTED = 5000  # characters
NO_CALL = "The code ran, but never called `mr.debug`. End it with a line from the table below."


def report_as_json(code):
    reports, printed = [], io.StringIO()

    def debug_and_keep(*args, **options):
        reports.append(debug(*args, **options))
        return reports[-1]

    mr.debug = debug_and_keep
    with redirect_stdout(printed), redirect_stderr(printed):
        error = run(textwrap.dedent(code))

    blocks, lines = [], []
    for report in reports:
        blocks += report.blocks()
        lines += [finding.line for finding in report.findings[:1] if finding.file == FILE]
    if error:
        blocks += [Headline("The code stopped with an error.", "bad"), Code(own_traceback(error))]
    elif not reports:
        blocks += [Headline("There was nothing to check.", "unsure"), NO_CALL]

    text = printed.getvalue()
    for report in reports:
        text = text.replace(f"{report}\n", "")  # it is shown already
    if len(text) > MOST_PRINTED:
        text = f"{text[:MOST_PRINTED]}\n... and {len(text) - MOST_PRINTED:,} more characters"
    if text:
        blocks += ["The code printed this:", Code(text)]
    return json.dumps({"blocks": [as_data(block) for block in blocks], "lines": lines})


def run(code):
    """Run `code` as a script that starts with `np` and `mr`. Return the error that stopped it, if one did."""
    script = sys.modules["__main__"] = ModuleType("__main__")
    vars(script).update(np=np, mr=mr)
    linecache.cache[FILE] = (len(code), None, code.splitlines(True), FILE)  # debug reads the source from here
    try:
        exec(compile(code, FILE, "exec"), vars(script))
    except SystemExit:
        return None
    except BaseException as error:
        return error
    return None


def own_traceback(error):
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == FILE]
    return "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)])


def as_data(block):
    if isinstance(block, Headline):
        return {"kind": "headline", "text": printable(block.text), "tone": block.tone}
    if isinstance(block, Table):
        header, *rows = ([printable(value) for value in row] for row in (block.header, *block.rows))
        return {"kind": "table", "title": printable(block.title), "header": header, "rows": rows}
    if isinstance(block, Source):
        return {"kind": "source", "rows": [(printable(text), marked) for text, marked in block.rows()]}
    if isinstance(block, Code):
        return {"kind": "code", "text": printable(block.text)}
    return {"kind": "text", "text": printable(block)}
