"""The saved stepper, driven in headless Chromium."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import minirnn as mr
from tests.cells import RICH, problem, results


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "These tests need Chromium on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    problems = []

    def open_page(trace, scripts=True):
        trace.save(tmp_path / "é x.html")
        page = browser.new_context(java_script_enabled=scripts, offline=True).new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
        page.goto((tmp_path / "é x.html").as_uri())
        return page

    yield open_page
    assert not problems


def accumulator():
    """h = relu(x + h / 2) over [4, masked, 1] gives 4, 4, 3. With dy = 1, 0, 8, dh is 5, 4, 8."""
    x = mr.Tensor([[[4.0], [np.nan], [1.0]]], True)
    with mr.trace() as trace:
        y, _ = mr.ops.rnn(x, None, [[1.0]], [[0.5]], None, activation="relu", mask=[[1, 0, 1]], return_sequences=True)
        y.backward([[[1.0], [0.0], [8.0]]])
    return trace


def test_the_numbers_at_several_stops(show):
    page = show(accumulator())

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return [page.inner_text(f".panel {part}") for part in (".title", ".worked", "pre")]

    assert press("ArrowRight")[:2] == ["Forward, step 0", "4 = max(4, 0)"]
    assert press("End", "Shift+ArrowLeft") == ["Backward, step 0", "5 = 1 + 4", "dstate[k] = dstate[k] + dy_k"]
    assert press("ArrowLeft")[:2] == ["Backward, step 1", "4 = 4"]
    assert "passes through unchanged" in page.inner_text(".remark")
    page.locator("input[type=range]").fill("7")
    assert press()[:2] == ["Backward, step 2", "8 = 8 + 0"]
    assert not page.get_by_text("static view").is_visible()


def test_every_stop_of_a_stack_shows_and_the_menus_choose_what(show):
    layer = mr.layers.LSTM(2, 3, peephole=True, cell_clip=1.0, bidirectional=True)
    with mr.trace() as trace:
        layer(np.random.default_rng(0).normal(size=(2, 2, 2)), lengths=[1, 2]).sum().backward()
    page = show(trace)
    for menu, index in (("scan", 1), ("row", 1), ("unit", 2)):
        page.get_by_label(menu, exact=True).select_option(index=index)
    shown = {}
    for _ in range(int(page.get_attribute("input", "max")) + 1):
        title, worked, source = (page.inner_text(f".panel {part}") for part in (".title", ".worked", "pre"))
        shown[title, source] = worked.replace("−", "-")
        page.get_by_label("next").click()
    assert not any(word in text for text in shown.values() for word in ("undefined", "NaN", "step."))
    df, dc, c_prev = (trace.scans[1][name, 1][1, 2] for name in ("df", "dc", "c_prev"))
    numbers = shown["Backward, step 1", "df = dc * c_prev"].translate(str.maketrans("()=·", "    ")).split()
    np.testing.assert_allclose([*map(float, numbers)], [df, dc, c_prev], rtol=6e-3)


@pytest.mark.parametrize("name", RICH)
def test_every_stop_shows_for_a_cell_of_any_shape(show, name):
    cell = RICH[name]
    with mr.trace() as trace:
        results(cell, problem(cell, np.random.default_rng(0), T=2), lengths=[1, 2, 2], return_sequences=True)
    page = show(trace)
    page.get_by_label("unit", exact=True).select_option(index=4)  # which the narrow values lack
    texts = page.locator(".stepper").evaluate(
        """(root) => Array.from({ length: Number(root.querySelector("input").max) + 1 }, () => {
          const text = root.textContent;
          root.querySelector("[aria-label=next]").click();
          return text;
        })"""
    )
    assert len(set(texts)) > 10 and not any(word in text for text in texts for word in ("undefined", "NaN"))
    state = cell.states[-1]
    assert f"d{state} {trace[f'd{state}_prev', 0][0].flat[4]:.4g}".replace("-", "−") in texts[-1]


def test_names_and_source_stay_text(show):
    class Cell(mr.ops.cells.RNN):
        def forward(self, step, h_prev):
            a = step.affine(h_prev)  # </script><img src=x onerror="document.title='run'">
            return np.tanh(a)

    Cell.__name__ = "<img src=x onerror=\"document.title='run'\">"
    with mr.trace() as trace:
        mr.layers.Recurrent(Cell(), 1, 1)(np.ones((1, 2, 1)))
    page = show(trace)
    assert page.locator("img").count() == 0 and page.title() != "run"
    assert "</script><img" in page.inner_text(".panel pre") and Cell.__name__ in page.inner_text(".bar .title")


def test_without_scripts_a_table_shows(show):
    page = show(accumulator(), scripts=False)
    assert page.get_by_text("static view").is_visible()
    assert page.locator("table").last.locator("tbody tr").first.inner_text().split() == ["0", "0", "1", "4", "5", "2.5"]
