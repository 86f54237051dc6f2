"""People have copies of the first release's notebooks and examples, so these have to keep running.

tests/stored/release-1 holds their code as it was released, with a `# %%` line before each cell or block.
"""

import re
from pathlib import Path

import nbformat
import pytest

from scripts.run_notebooks import execute
from tests import docs

STORED = Path(__file__).parents[1] / "stored" / "release-1"
NOTEBOOKS, PAGES = sorted(STORED.glob("notebooks/*.py")), sorted(STORED.glob("docs/*.py"))

# Training is cut short, so the assertions on how well it went are taken out. All the other assertions stay.
SHORTER = {
    "06_lstm": {"updates=1200": "updates=50"},
    "08_masks": {"for epoch in range(30)": "for epoch in range(1)"},
    "09_directions": {"for _ in range(20)": "for _ in range(1)"},
    "10_characters": {"range(0, rows.shape[1] - window, window)": "range(0, 2 * window, window)", "1500": "60"},
    "11_second_order": {"for _ in range(100)": "for _ in range(2)"},
    "13_fusing": {"repeats=5": "repeats=1"},
    "14_capstone": {"Sorter(64), 1500": "Sorter(64), 5"},
}
ON_TRAINING = {
    "06_lstm": ['assert curves["LSTM"]'],
    "08_masks": ['assert errors["GRU"]'],
    "09_directions": ["assert accuracy >"],
    "10_characters": ["assert unseen <", "assert strength[0] >", "assert context_losses[0]"],
    "11_second_order": ["assert movement <"],
    "14_capstone": ["assert right.mean() >"],
}

# `explain.source` warns when the lines that it is asked for have been reworded, and shows the whole function.
ALLOW_MOVED_LINES = """
import warnings
from minirnn.explain.listing import MissingMarkerWarning
warnings.simplefilter("ignore", MissingMarkerWarning)
"""


def cells_of(path):
    """The blocks marked `# %% peers` need another framework, and are left out."""
    code = path.read_text("utf-8")
    changes = SHORTER.get(path.stem, {}) | {line: f"# {line}" for line in ON_TRAINING.get(path.stem, [])}
    for old, new in changes.items():
        assert code.count(old) == 1, old
        code = code.replace(old, new)
    parts = re.split(r"^# %%(.*)\n", code, flags=re.MULTILINE)[1:]
    return [cell for mark, cell in zip(parts[::2], parts[1::2], strict=True) if not mark]


def test_nothing_is_missing():
    assert (len(NOTEBOOKS), len(PAGES)) == (14, 10)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in cells_of(path)])
    outputs = [output for cell in execute(notebook, first=ALLOW_MOVED_LINES).cells for output in cell.outputs]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert "not yet" in outputs[-1].data["text/plain"]  # the last exercise graded its starter


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_examples(path, tmp_path):
    done = docs.run("\n".join(cells_of(path)), tmp_path)
    assert done.returncode == 0, done.stderr
