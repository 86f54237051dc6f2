"""The chapters in a real JupyterLab, 800 px wide with its file browser open: nothing is cut off, and figures load."""

import json
import os
import re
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
FAULTS = """(cells) => cells.map((cell) => {
  const faults = [];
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
  return faults;
})"""
FAULTY = [
    ("$$" + r"a + b \qquad " * 12 + "$$", "cut off"),
    ("|" + " a |" * 40 + "\n|" + "-|" * 40, "cut off"),
    (r"$$\frac{1}$$", "bad TeX"),
    ("Look: ![nothing](figures/missing.svg)", "did not load"),
]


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
        page.route(re.compile(f"^(?!{re.escape(address)})"), lambda route: route.abort())
        page.goto(f"{address}lab?token={token}")
        page.wait_for_selector(".jp-DirListing-item", timeout=60_000)
        page.evaluate("jupyterapp.restored.then(() => null)")
        yield page


def prose_of(notebook):
    """The Markdown cells, and the outputs that hold equations. Code and other outputs scroll, and are slow to draw."""
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            yield cell.source
        for output in cell.get("outputs", []):
            if "$$" in output.get("data", {}).get("text/markdown", ""):
                yield output.data["text/markdown"]


@pytest.fixture(scope="module")
def faults(page, course):
    """What is wrong with each chapter. Opening a notebook is slow, so each becomes one cell of a single notebook."""
    texts = {path.name: "\n\n".join(prose_of(nbformat.read(course / path.name, as_version=4))) for path in NOTEBOOKS}
    texts["faulty"] = "\n\n".join(text for text, _ in FAULTY)
    cells = [nbformat.v4.new_markdown_cell(text) for text in texts.values()]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), course / "all.ipynb")
    page.evaluate(OPEN, "all.ipynb")
    page.wait_for_function(IS_DRAWN, arg=len(cells), polling=500, timeout=180_000)
    assert page.locator(".jp-DirListing").first.is_visible()
    found = page.locator(".jp-MarkdownCell .jp-RenderedMarkdown").evaluate_all(FAULTS)
    return dict(zip(texts, found, strict=True))


@pytest.mark.parametrize("name", [path.name for path in NOTEBOOKS])
def test_nothing_is_cut_off_and_the_figures_load(faults, name):
    assert faults[name] == []


def test_each_kind_of_fault_is_noticed(faults):
    for fault, (_, expected) in zip(faults["faulty"], FAULTY, strict=True):
        assert expected in fault
