"""A learner has only an instructor's handout, which never holds the solution. Hints and saving work from that."""

import base64
from pathlib import Path

import pytest

import minirnn as mr
from minirnn.cli import main
from minirnn.exercises.catalogue import Exercise, run_source
from minirnn.exercises.grading import passes

TEMPLATE = Exercise(Path(mr.exercises.__file__).with_name("template.py"))
HINT = TEMPLATE.all_hints[0]


@pytest.fixture
def handout(tmp_path, monkeypatch):
    """The learner's folder, as the current one. The instructor's file is gone."""
    (tmp_path / "gate.py").write_text(TEMPLATE.text, "utf-8")
    assert main(["exercises", "export", str(tmp_path / "gate.py"), "--out", str(tmp_path / "handout")]) == 0
    (tmp_path / "gate.py").unlink()
    monkeypatch.chdir(tmp_path / "handout")
    return tmp_path / "handout" / "gate.py"


def test_a_handout_holds_the_hints_out_of_sight_and_nothing_of_the_solution(handout):
    text = handout.read_text("utf-8")
    hidden = "".join(line.removeprefix("# hints: ") for line in text.splitlines() if line.startswith("# hints: "))
    assert base64.b64decode(hidden).decode() == f'["{HINT}"]'
    assert HINT not in text and "da_z" not in text and TEMPLATE.is_untouched(text)


def test_hints_come_from_a_handout_that_is_half_edited(handout, capsys):
    handout.write_text(handout.read_text("utf-8").replace("raise Not", "da_z = (") + "print(1)\n", "utf-8")
    assert main(["exercises", "hint", "gate"]) == 0
    for shown in (capsys.readouterr().out, str(mr.exercises.hint("gate")), str(mr.exercises.hint(handout))):
        assert HINT in shown and "To read the solution" not in shown


@pytest.mark.parametrize("from_first_release", [False, True])
def test_an_answer_saved_from_a_handout_gets_full_marks(handout, tmp_path, from_first_release):
    if from_first_release:
        handout.write_text(TEMPLATE.starter, "utf-8")
    answer = run_source(TEMPLATE.solution, "a cell").UpdateGateRNN
    result = mr.exercises.save("gate", answer, folder=tmp_path / "mine")
    assert not result.passed and "Only your instructor can mark it" in str(result)
    saved = (tmp_path / "mine" / "gate.py").read_text("utf-8")
    assert passes(TEMPLATE, lambda: run_source(saved, "gate.py"))
