"""Serving a built site on this computer, and driving it in headless Chromium, for the tests and run_chapters.py."""

import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import sync_playwright

PATIENCE = 300_000  # milliseconds; Python starts slowly on a busy computer
SUB_PATH = "/some/project/"  # GitHub Pages puts a site under its repository's name

# Runs one cell after another, and stops at the first that fails. The outputs are as a .ipynb file has them.
RUN_CELLS = """async (first) => {
  const notebook = jupyterapp.shell.currentWidget.content, done = [];
  for (let k = first; k < notebook.widgets.length; k++) {
    const cell = notebook.widgets[k].model, start = performance.now();
    if (cell.type !== "code") continue;
    notebook.activeCellIndex = k;
    notebook.deselectAll();
    await jupyterapp.commands.execute("notebook:run-cell");
    const { source, outputs, execution_count } = cell.toJSON();
    const failed = !execution_count || outputs.some((output) => output.output_type === "error");
    done.push({ source, outputs, failed, seconds: (performance.now() - start) / 1000 });
    if (failed) break;
  }
  return done;
}"""
ADD_CELL = """(source) => {
  const notebook = jupyterapp.shell.currentWidget.content.model.sharedModel;
  notebook.addCell({ cell_type: "code", source });
  return notebook.cells.length - 1;
}"""
KERNEL_READY = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"


class Handler(SimpleHTTPRequestHandler):
    def translate_path(self, path):
        if not path.startswith(SUB_PATH):
            return ""
        return super().translate_path(path.removeprefix(SUB_PATH))

    def log_message(self, *args):
        pass


@contextmanager
def served(folder):
    """Yield the site's address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{SUB_PATH}"
        finally:
            server.shutdown()


@contextmanager
def chromium():
    """A browser that can't find any host by name."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "This needs Chromium on the PATH."
    options = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=options)


def new_page(browser, **options):
    context = browser.new_context(**options)
    context.set_default_timeout(PATIENCE)
    return context.new_page()


def wait_for_kernel(page):
    page.wait_for_function(KERNEL_READY, polling=200)
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({code: '0'}).done")


def run_notebook(page):
    return page.evaluate(RUN_CELLS, 0)


def run_new_cell(page, source):
    """Run `source` at the end of the open notebook."""
    return page.evaluate(RUN_CELLS, page.evaluate(ADD_CELL, source))[0]


def text_of(cell):
    """All that a cell has shown, as plain text."""
    parts = []
    for output in cell["outputs"]:
        if output["output_type"] == "error":
            parts.append(f"{output['ename']}: {output['evalue']}\n")
        else:
            parts.append("".join(output.get("text") or output.get("data", {}).get("text/plain", "")))
    return "\n".join(parts)
