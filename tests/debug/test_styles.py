"""`mr.debug` on less usual ways to write a pass, each right and with one slip."""

import io
import re
import sys
import time
from pathlib import Path

import pytest

import minirnn as mr
from minirnn.terminal import stages
from tests.debug import styles, truth

LINES = Path(styles.__file__).read_text("utf-8").splitlines()


@pytest.mark.parametrize("name", styles.CALLS)
def test_right(name):
    report = mr.debug(*styles.CALLS[name])
    assert report.ok, report


@pytest.mark.parametrize("name", styles.CALLS)
def test_the_slip_is_placed(name, tmp_path):
    start = next(k for k, line in enumerate(LINES) if re.match(rf"(def|class) {name}\b", line))
    number = next(k for k in range(start, len(LINES)) if "# slip: " in LINES[k])
    code, change = LINES[number].split("  # slip: ")
    wrong = code.replace(*change.split(" -> "))
    assert wrong != code
    (tmp_path / "mine.py").write_text("\n".join([*LINES[:number], wrong, *LINES[number + 1 :]]), "utf-8")
    report = mr.debug(*truth.load(tmp_path / "mine.py").CALLS[name])
    assert (report.verdict, report.findings[0].line) == ("wrong", number + 1), report


def test_the_progress_bar_is_drawn_on_a_terminal_and_wiped(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    with stages("debug", ["first", "second"], patience=0) as announce:
        announce("second")
        for _ in range(500):
            if "second" in screen.getvalue():
                break
            time.sleep(0.01)
    assert "debug [####....] second" in screen.getvalue()
    assert screen.getvalue().split("\r")[-2].isspace()
