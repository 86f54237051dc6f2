"""Finding an answer in what was handed in."""

import dataclasses
import json
import sys
import zipfile
from pathlib import Path

import pytest

from minirnn.exercises.catalogue import Exercise, bundled
from minirnn.exercises.marking import lms, marks, submission
from minirnn.exercises.marking.program import read_program, without_magics
from minirnn.exercises.marking.search import asked_names, find_answers
from tests.exercises.classroom import grade_in_this_process, notebook, write, zipped

TEMPERATURE = bundled()["temperature"]
IMPORT = "import numpy as np\n"
STARTER, RIGHT = (TEMPERATURE.code(text) + "\n" for text in (TEMPERATURE.starter, TEMPERATURE.solution))
HALF = RIGHT.replace(" - scores.max()", "")
WITH_HELPER = RIGHT.replace("scores.max()", "top(scores)")
TOP, BAD_TOP = "def top(x):\n    return x.max()", "def top(x):\n    return 0"
WITH_CONSTANT = RIGHT.replace("e.sum()", "e.sum() * ONE")
COURSE = Path(__file__).parents[2] / "notebooks"


@pytest.fixture
def mark(tmp_path, monkeypatch):
    grade_in_this_process(monkeypatch)

    def run(files, exercises=(TEMPERATURE,)):
        [row] = marks.Marker(exercises).mark_class(lms.from_paths([write(tmp_path / "work", files)]))
        return row if row[1:] else row[0]

    return run


NOTEBOOKS = {
    "an earlier attempt": [HALF, RIGHT],
    "the starter pasted again": [RIGHT, STARTER],
    "a later syntax error": [RIGHT, "def probabilities(scores, temperature:\n    pass"],
    "the name reused": [RIGHT, "probabilities = probabilities(np.ones(3), 1)"],
    "another function of that name": [RIGHT, "def probabilities(x):\n    return x"],
    "a helper further down": [WITH_HELPER, TOP],
    "a helper mended further down": [BAD_TOP, WITH_HELPER, TOP],
    "a helper in a failing cell": [TOP + "\n1 / 0", WITH_HELPER],
    "a helper as a lambda": ["top = lambda x: x.max(); raise SystemExit", WITH_HELPER],
    "a star import": ["from absent import *\nfrom numpy import *", RIGHT.replace("np.", "")],
    "a guarded import": ["try:\n    from absent import top\nexcept ImportError:\n    top = max", WITH_HELPER],
    "a constant that training reuses": ["ONE = 1", WITH_CONSTANT, "for ONE in iter(int, 1):\n    pass\nONE = int()"],
    "a constant built in steps": [
        "k = []\nfor _ in range(2):\n    k.append(0.25)\nONE = sum(k)\nONE *= 2",
        WITH_CONSTANT,
    ],
    "another name for it": [RIGHT.replace("probabilities", "mine"), "probabilities = mine"],
    "a local name that training uses too": ["e = scores = input()", RIGHT],
    "an import that only a spare line needs": ["import absent", RIGHT.replace("e.sum()", "(e.sum() or absent)")],
    "a dataclass": [
        "from __future__ import annotations\nfrom dataclasses import dataclass",
        "@dataclass\nclass Settings:\n    one: Unknown = 1\nONE = Settings().one",
        WITH_CONSTANT,
    ],
    "magics beside it": [f"%load_ext autoreload\nfiles = !ls\npip install numpy\nnp.exp?\n{RIGHT}%timeit 1"],
    "written to a file": [f"%%writefile answer.py\n{RIGHT}"],
    "indented as a whole": ["".join(f"  {line}\n" for line in RIGHT.splitlines())],
    "await at the top": [f"await something()\n{RIGHT}"],
}


@pytest.mark.parametrize("cells", NOTEBOOKS.values(), ids=NOTEBOOKS)
def test_a_right_answer_in_a_notebook_with(mark, cells):
    assert mark({"any name.ipynb": notebook(IMPORT, *cells)}).status == "passed"


def test_the_last_attempt_counts_even_if_it_is_worse(mark):
    assert mark({"a.ipynb": notebook(IMPORT, RIGHT, HALF)}).result.score == 0.5


FILES = {
    "no imports": {"pasted.py": RIGHT},
    "magics in a script": {"exported.py": f"%matplotlib inline\n{IMPORT}{RIGHT}"},
    "a second ending": {"temperature.py.txt": IMPORT + RIGHT},
    "a renamed notebook": {"temperature.py": notebook(IMPORT, RIGHT)},
    "a notebook with a byte order mark": {"a.ipynb.json": "\ufeff" + notebook(IMPORT, RIGHT)},
    "an empty file of the right name": {"temperature.py": "", "b.py": IMPORT + RIGHT},
    "a starter with a stray edit": {"temperature.py": STARTER.replace("raise", "1; raise"), "b.py": IMPORT + RIGHT},
    "the same answer twice": {"a.py": f"{IMPORT}# mine\n{RIGHT}", "b.ipynb": notebook(IMPORT, RIGHT)},
    "a backup": {"temperature.py": IMPORT + RIGHT, "temperature.py.1.bak": IMPORT + HALF},
    "a factory": {"temperature.py": IMPORT + STARTER + RIGHT.replace("probabilities", "f") + "probabilities = [f][0]"},
    "a count that is no number": {"a.ipynb": notebook(RIGHT, "", counts=[float("inf"), "*"])},
    "compressed data": {"a.py": IMPORT + RIGHT, "corpus.txt.gz": b""},
    "backslashes in a zip": {"a.zip": zipped({"work\\a.py": IMPORT + RIGHT})},
    "format 3": {
        "old.ipynb": json.dumps(
            {"nbformat": 3, "metadata": {}, "worksheets": [{"cells": [
                {"cell_type": "code", "input": IMPORT + RIGHT, "outputs": [], "language": "python", "metadata": {}}
            ]}]}
        )
    },
}  # fmt: skip


@pytest.mark.parametrize("files", FILES.values(), ids=FILES)
def test_a_right_answer_among_files_with(mark, files):
    result = mark(files)
    assert (result.status, result.remark) == ("passed", "")


COMPETING = {
    "a.py (scores 1) and b/a.py (scores 0.5)": {"a.py": IMPORT + RIGHT, "b/a.py": IMPORT + HALF},
    "temperature.py (scores 0.5) and a.ipynb, cell 1 (scores 1)": {
        "temperature.py": IMPORT + HALF,
        "a.ipynb": notebook(RIGHT),
    },
    "cell 1 (scores 1) and a.ipynb, cell 2 (scores 0.5)": {"a.ipynb": notebook(RIGHT, HALF, counts=[9, 4])},
    "cell 2 with the change in cell 3 (scores 1)": {"a.ipynb": notebook("ONE = 2", WITH_CONSTANT, "ONE = 1")},
    "7 different answers": {f"{k}.py": RIGHT.replace("e.sum()", f"{k}") for k in range(7)},
}


@pytest.mark.parametrize(("reason", "files"), COMPETING.items(), ids=range(len(COMPETING)))
def test_answers_that_compete_are_not_guessed_between(mark, reason, files):
    result = mark(files)
    assert result.status == "not marked" and reason in result.result.message and result.result.score == 0


def test_different_answers_with_one_score_get_it_and_a_remark(mark):
    result = mark({"a.py": IMPORT + RIGHT, "b.py": IMPORT + RIGHT.replace("e.sum()", "sum(e)")})
    assert result.status == "passed" and "a.py (scores 1) and b.py (scores 1)" in result.remark


def nested(depth):
    return {"a.zip": zipped(nested(depth - 1))} if depth else {"a.py": IMPORT + RIGHT}


UNMARKABLE = {
    "../a.py reaches outside": {"a.zip": zipped({"b.py": RIGHT, "../a.py": RIGHT})},
    "a/../../a.py reaches outside": {"a.zip": zipped({"a\\..\\..\\a.py": RIGHT})},
    "C:/a.py reaches outside": {"a.zip": zipped({"C:/a.py": RIGHT})},
    "zips may be nested 3 deep": nested(4),
    "folders may be nested 12 deep, and it has 13": {"a.zip": zipped({"d/" * 13 + "a.py": RIGHT})},
    "Folders may be nested 12 deep": {"d/" * 13 + "a.py": RIGHT},
    "2,001 files. The limit is 2,000": {"a.zip": zipped({f"{k}.py": "" for k in range(2001)})},
    "can't be unpacked": {"a.zip": zipped({"a.py": RIGHT})[:-30]},
    "only .zip archives": {"a.tar.gz": b""},
    "a.ipynb can't be read: it is not a notebook": {"a.ipynb": "[]", "temperature.py": TEMPERATURE.starter},
    "a.py can't be read: it is over the limit of 1 MB": {"a.py": RIGHT + "#" * 10**6},
    "no file defines probabilities. Handed in: a.py": {"a.py": RIGHT.replace("probabilities", "softmax")},
    "must define probabilities": {"temperature.py": RIGHT.replace("probabilities", "softmax")},
    "No module named 'absent'": {"a.ipynb": notebook("from absent import top", WITH_HELPER)},
}


@pytest.mark.parametrize(("reason", "files"), UNMARKABLE.items(), ids=UNMARKABLE)
def test_work_that_cannot_be_marked_is_not_called_wrong(mark, reason, files):
    result = mark(files)
    assert result.status == "not marked" and reason in result.result.message


def test_work_at_the_limits_is_taken(mark):
    assert mark({"d/" * 12 + "a.zip": zipped(nested(2))}).status == "passed"


def test_the_size_limit_holds_for_all_of_a_learners_zips_together(mark, monkeypatch):
    monkeypatch.setattr(submission, "MAX_MEGABYTES", 1)
    result = mark({name: zipped({"a.py": IMPORT + RIGHT, "data": bytes(600_000)}) for name in ("a.zip", "b.zip")})
    assert result.status == "passed"
    assert result.remark == "b.zip was refused: it brings the work to 1.2 MB unpacked. The limit is 1 MB."


def test_a_link_in_a_zip_is_not_made(tmp_path, mark):
    link = zipfile.ZipInfo("a.py")
    link.external_attr = 0o120777 << 16
    write(tmp_path, {"elsewhere.py": IMPORT + RIGHT})
    assert "Handed in: nothing" in mark({"a.zip": zipped({link: str(tmp_path / "elsewhere.py")})}).result.message


def test_without_nbformat_the_rest_is_still_marked(mark, monkeypatch):
    monkeypatch.setitem(sys.modules, "nbformat", None)
    result = mark({"a.py": IMPORT + RIGHT, "b.ipynb": notebook("1")})
    assert result.status == "passed" and 'pip install ".[marking]"' in result.remark


def test_an_error_is_placed_in_the_learners_cell(mark):
    crash = "%%time\nx = 1\n" + RIGHT.replace("e.sum()", "e.total()  # line 1")
    result = mark({"hw.ipynb": notebook("# Title", IMPORT, crash, counts=[1, 17])})
    assert result.result.message.endswith("at hw.ipynb, cell 3, line 5: return e / e.total()  # line 1")
    assert "[17]" in result.excerpt.place and result.excerpt.source.marked == 5


def test_a_script_that_cannot_run_here_is_told_its_answers_own_fault(mark):
    result = mark({"a.py": "import absent\n" + IMPORT + RIGHT.replace("e.sum()", "e.total()")})
    assert result.status == "wrong" and result.result.message.endswith("at a.py, line 5: return e / e.total()")


def test_a_syntax_error_in_the_only_attempt_is_shown(mark):
    result = mark({"hw.ipynb": notebook(STARTER, "%time 1\n" + RIGHT.replace("e.sum()", "e.sum("))})
    assert result.status == "wrong" and "at hw.ipynb, cell 2, line 4: return e / e.sum(" in result.result.message


def test_only_what_python_refuses_is_taken_for_a_magic():
    code = 'a = """\n%not a magic\n!nor this\n"""\nb = (7\n% 2)\nif a:\n    !echo \\\n  more\n    ls = 1'
    assert without_magics(code) == code.replace("!echo \\\n  more", "pass\n").split("\n")


OWN = """def first(x):
    # begin solution
    return x + 101
    # end solution
def second(x):
    # begin solution
    return first(x) * 202
    # end solution
# begin checks
def check(work, test):
    test.equal("first", test.call(work.first, 1), first(1))
    test.equal("second", test.call(work.second, 1) / test.call(work.first, 1), 202)
"""


def test_an_exercise_of_two_functions_and_no_line_of_it_is_quoted(tmp_path, mark):
    own = Exercise(write(tmp_path, {"own.py": OWN}) / "own.py")
    cells = [own.starter, "def second(x):\n    return first(x) * 202", "def first(x):\n    return x + 101"]
    assert mark({"a.ipynb": notebook(*cells)}, [own]).status == "passed"
    message = mark({"a.ipynb": notebook(*cells, "def first(x):\n    return 0")}, [own]).result.message
    assert "ZeroDivisionError" in message and "202" not in message


def test_a_method_added_to_the_class_afterwards(mark):
    matmul = bundled()["matmul"]
    method = "def backward(self, dy):\n    return dy @ self.w.T, self.x.T @ dy"
    solved = matmul.solution.replace("class MatMul", "class Solved")
    cells = [matmul.starter, solved, method.replace("dy @ self.w.T, self.x.T @ dy", "Solved.backward(self, dy)")]
    assert mark({"a.ipynb": notebook(*cells, "MatMul.backward = backward")}, [matmul]).status == "passed"


def test_each_exercise_is_found_in_its_chapter_whether_or_not_it_is_solved(tmp_path):
    """Several share a name, such as RNN, and 07_gru.ipynb is named like one of them."""
    exercises = list(bundled().values())
    chapters = [read_program(path, path.name) for path in sorted(COURSE.glob("*.ipynb"))]
    in_course = [e for e in exercises if any(e.code(e.starter) in c.text for p in chapters for c in p.cells)]
    assert len(in_course) >= 32
    for exercise in in_course:
        found = find_answers(exercise, chapters, exercises)
        assert (found.answers, found.doubts, found.starter) == ([], [], True), exercise.name

        starter, solution = exercise.code(exercise.starter), exercise.code(exercise.solution)
        [chapter] = [p for p in chapters if any(starter in cell.text for cell in p.cells)]
        cells = [dataclasses.replace(cell, text=cell.text.replace(starter, solution)) for cell in chapter.cells]
        solved = type(chapter)(cells, chapter.name)
        for other in (other for other in exercises if asked_names(other) & asked_names(exercise)):
            answers = find_answers(other, [solved], exercises).answers
            assert [solution in answer.home.text for answer in answers] == ([True] if other is exercise else [])


def test_an_answer_that_two_exercises_could_claim(mark):
    bptt, bug = bundled()["bptt"], bundled()["bug_rnn"]
    nameless = {"mine.py": "import numpy as np, minirnn as mr\n" + bptt.code(bptt.solution)}
    assert ["could also answer" in each.result.message for each in mark(nameless, [bptt, bug])] == [True, True]
    assert mark(nameless, [bptt]).status == "passed"
    assert [each.status for each in mark({"mine.py": bptt.solution}, [bptt, bug])] == ["passed", "missing"]


def test_a_planted_bug_earns_nothing_under_another_exercises_name(mark):
    bptt, bug = bundled()["bptt"], bundled()["bug_rnn"]
    result = mark({"10_bptt.py": bptt.preamble + "\n" + bug.code(bug.starter)}, [bptt])
    assert result.status == "not marked" and "the starter of bug_rnn" in result.result.message


@pytest.mark.parametrize(
    ("path", "owner"),
    [
        ("name_12_345_gate-1.py", ("name", "12", "gate-1.py")),
        ("submissions/two_words_LATE_12_345_10_2_bptt.py", ("two_words", "12", "10_2_bptt.py")),
        ("name_12_text.html", ("name", "12", "text.html")),
        ("LATE_anon_a1B2c_345_gate.py", ("anon", "a1B2c", "gate.py")),
        ("A Náme_12_assignsubmission_file_/hw_1_2_gate.py", ("A Náme", "12", "hw_1_2_gate.py")),
        ("course_1_2_x/A Name_12_assignsubmission_file/sub/gate.py", ("A Name", "12", "sub/gate.py")),
        ("A Name_12_assignsubmission_file_gate.py", ("A Name", "12", "gate.py")),
        ("Participant_12_assignsubmission_onlinetext_/onlinetext.html", ("Participant", "12", "onlinetext.html")),
        ("Default group_assignsubmission_file/gate.py", ("Default group", None, "gate.py")),
        ("__MACOSX/name_12_345_gate.py", None),
        ("section_1_2_work/index.html", None),
    ],
)
def test_the_names_in_an_export(path, owner):
    match = lms.owner_of(path)
    assert (match and match.group("name", "id", "file")) == owner
