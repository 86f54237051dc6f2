"""The stepper in a real JupyterLab: it takes its own keys, and no others."""

import time

import nbformat
import pytest
from playwright.sync_api import expect

from tests.system.test_chapter_layout import page, server  # noqa: F401

SETUP = """import numpy as np
import minirnn as mr
with mr.trace() as trace:
    mr.layers.LSTM(2, 3)(np.ones((2, 3, 2))).sum().backward()"""
PATIENCE = 90_000


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    """A notebook as it arrives from someone else: it has its outputs, and is not trusted."""
    scope, folder = {}, tmp_path_factory.mktemp("course")
    exec(SETUP, scope)
    cells = [nbformat.v4.new_code_cell(source) for source in (SETUP, "trace", "pass")]
    cells[1].outputs = [nbformat.v4.new_output("display_data", {"text/html": scope["trace"]._repr_html_()})]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / "steps.ipynb")
    return folder


@pytest.fixture(scope="module")
def notebook(page):  # noqa: F811
    """On a fresh kernel, do what the static view advises."""
    page.locator(".jp-DirListing-item", has_text="steps.ipynb").dblclick()
    advice = page.get_by_text("choose Run All Above Selected Cell in the Run menu, and then run this cell")
    advice.click(timeout=PATIENCE)
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.ready.then(() => null)")
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Run All Above Selected Cell").click()
    page.locator(".jp-Cell .jp-InputPrompt").nth(1).click()
    page.keyboard.press("Control+Enter")
    expect(page.locator(".stepper")).to_be_visible(timeout=PATIENCE)
    return page


def click_stepper(notebook):
    notebook.locator(".stepper .panel .title").click()


def active_cell(notebook):
    return notebook.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex")


def test_its_own_keys_step_and_the_notebook_does_not_see_them(notebook):
    click_stepper(notebook)
    for key, stop in (("ArrowRight", 2), ("PageDown", 3), ("ArrowLeft", 2), ("Shift+End", 9), ("Home", 1)):
        notebook.keyboard.press(key)
        assert notebook.inner_text(".stepper .counter").startswith(f"{stop} /")
        assert notebook.locator(".jp-Cell.jp-mod-multiSelected").count() == 0 and active_cell(notebook) == 1


def test_a_button_and_a_menu_keep_their_keys(notebook):
    click_stepper(notebook)
    notebook.keyboard.press("Home")
    notebook.locator(".stepper [aria-label=next]").click()
    notebook.keyboard.press("Enter")
    assert notebook.inner_text(".stepper .counter").startswith("3 /")
    notebook.locator(".stepper [aria-label=unit]").focus()
    notebook.keyboard.press("ArrowDown")
    assert notebook.locator(".stepper [aria-label=unit]").input_value() == "unit 1" and active_cell(notebook) == 1


def test_ctrl_s_saves(notebook, course):
    click_stepper(notebook)
    notebook.keyboard.press("Control+s")
    deadline = time.monotonic() + 20
    while '"execution_count": 1' not in (course / "steps.ipynb").read_text("utf-8"):
        assert time.monotonic() < deadline, "The notebook was not saved."
        notebook.wait_for_timeout(100)


def test_escape_goes_back_to_the_cell(notebook):
    click_stepper(notebook)
    expect(notebook.locator(".stepper")).to_be_focused()
    notebook.keyboard.press("Escape")
    expect(notebook.locator(".jp-Cell").nth(1)).to_be_focused()


def test_shift_enter_runs_the_cell_and_moves_on(notebook):
    click_stepper(notebook)
    notebook.keyboard.press("Shift+Enter")
    expect(notebook.locator(".jp-Cell .jp-InputPrompt").nth(1)).to_have_text("[3]:", timeout=PATIENCE)
    assert active_cell(notebook) == 2
