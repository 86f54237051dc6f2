"""The chapters in a real JupyterLab, 800 px wide with its file browser open: nothing is cut off, and figures load."""

import json
import os
import shutil
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import sync_playwright

from scripts.run_notebooks import NOTEBOOKS

# Every cell is drawn, and not only those on the screen.
SETTINGS = {"windowingMode": "none"}
OPEN = """async (path) => {
  await jupyterapp.commands.execute("application:close-all");
  const kernelPreference = { shouldStart: false };
  const panel = await jupyterapp.commands.execute("docmanager:open", { path, kernelPreference });
  await panel.context.ready;
}"""
IS_DRAWN = """(count) => {
  const cells = [...document.querySelectorAll(".jp-MarkdownCell .jp-RenderedMarkdown")];
  const isTypeset = (cell) => cell.textContent.trim() && !cell.textContent.includes("$");
  const hasArrived = (image) => image.complete && image.src.includes("/files/");
  const images = cells.flatMap((cell) => [...cell.querySelectorAll("img")]);
  return cells.length === count && cells.every(isTypeset) && images.every(hasArrived);
}"""
FAULTS = """() => {
  const faults = [];
  for (const cell of document.querySelectorAll(".jp-MarkdownCell .jp-RenderedMarkdown")) {
    for (const answer of cell.querySelectorAll("details")) answer.open = true;
    // The padding is left free for a scroll bar, which a headless browser doesn't draw.
    const edge = cell.getBoundingClientRect().right - parseFloat(getComputedStyle(cell).paddingRight);
    for (const part of cell.querySelectorAll("mjx-math, table, img")) {
      const excess = Math.round(part.getBoundingClientRect().right - edge);
      if (excess > 0) faults.push(`${excess} px are cut off: ${part.alt || part.textContent.normalize("NFKC")}`);
    }
    for (const entry of cell.querySelectorAll("td, th")) {
      if (entry.scrollWidth > entry.clientWidth + 1) faults.push(`too wide for its column: ${entry.textContent}`);
    }
    for (const error of cell.querySelectorAll("mjx-merror")) faults.push(`bad TeX: ${error.dataset.mjxError}`);
    for (const image of cell.querySelectorAll("img")) {
      if (!image.naturalWidth) faults.push(`did not load: ${image.alt}`);
    }
  }
  return faults;
}"""


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    subprocess.run([sys.executable, "-m", "minirnn", "notebooks", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def server(course, tmp_path_factory):
    """The address and token of a JupyterLab that shares no settings with the user's own."""
    home = tmp_path_factory.mktemp("jupyter")
    settings = home / "JUPYTERLAB_SETTINGS_DIR" / "@jupyterlab" / "notebook-extension" / "tracker.jupyterlab-settings"
    settings.parent.mkdir(parents=True)
    settings.write_text(json.dumps(SETTINGS), "utf-8")
    names = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"]
    names += ["JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR"]
    command = [sys.executable, "-m", "jupyterlab", course, "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    command += ["--expose-app-in-browser", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with subprocess.Popen(command, env=os.environ | {name: str(home / name) for name in names}) as process:
        try:
            deadline = time.monotonic() + 60
            while not list(home.glob("*/jpserver-*-open.html")):  # written after the file that is read below
                assert process.poll() is None and time.monotonic() < deadline, "JupyterLab did not start."
                time.sleep(0.2)
            details = json.loads(next(home.glob("*/jpserver-*.json")).read_bytes())
            yield details["url"], details["token"]
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def page(server):
    address, token = server
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "These tests need Chromium on the PATH."
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program).new_page(viewport={"width": 800, "height": 900})
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.goto(f"{address}lab?token={token}")
        page.wait_for_selector(".jp-DirListing-item", timeout=60_000)
        page.evaluate("jupyterapp.restored.then(() => null)")
        yield page


def faults_in(page, path):
    """The code cells are left out: they and their outputs scroll, and their editors are slow to draw."""
    notebook = nbformat.read(path, as_version=4)
    notebook.cells = [cell for cell in notebook.cells if cell.cell_type == "markdown"]
    nbformat.write(notebook, path)
    page.evaluate(OPEN, path.name)
    page.wait_for_function(IS_DRAWN, arg=len(notebook.cells), polling=100)
    assert page.locator(".jp-DirListing").first.is_visible()
    return page.evaluate(FAULTS)


@pytest.mark.parametrize("name", [path.name for path in NOTEBOOKS])
def test_nothing_is_cut_off_and_the_figures_load(page, course, name):
    assert faults_in(page, course / name) == []


def test_each_kind_of_fault_is_noticed(page, course):
    faulty = [
        ("$$" + r"a + b \qquad " * 12 + "$$", "cut off"),
        ("|" + " a |" * 40 + "\n|" + "-|" * 40, "cut off"),
        (r"$$\frac{1}$$", "bad TeX"),
        ("Look: ![nothing](figures/missing.svg)", "did not load"),
    ]
    cells = [nbformat.v4.new_markdown_cell(text) for text, _ in faulty]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), course / "faulty.ipynb")
    for fault, (_, expected) in zip(faults_in(page, course / "faulty.ipynb"), faulty, strict=True):
        assert expected in fault
