// The page for pasting a backward pass. Python runs in a worker, which can be ended whatever it is doing.
const [code, numbers, run, stop, status, report] = ["code", "numbers", "run", "stop", "status", "report"].map((id) =>
  document.getElementById(id),
);
let worker = null;

// Strings become text nodes, so nothing that a visitor writes is ever read as HTML.
function element(tag, children, className = "") {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function draw(block) {
  if (block.kind === "table") {
    const row = (tag, cells) => element("tr", cells.map((cell) => element(tag, [cell])));
    const parts = [element("thead", [row("th", block.header)]), element("tbody", block.rows.map((r) => row("td", r)))];
    if (block.title) parts.unshift(element("caption", [block.title]));
    return element("div", [element("table", parts)], "scrolls");
  }
  if (block.kind === "source") {
    return element("pre", block.rows.map(([text, marked]) => element("div", [text], marked ? "marked" : "")));
  }
  if (block.kind === "code") return element("pre", [block.text]);
  if (block.kind === "headline") return element("p", [block.text], `headline ${block.tone}`);
  return element("p", block.text.split(/`([^`]+)`/).map((part, k) => (k % 2 ? element("code", [part]) : part)));
}

function numberLines(marked = []) {
  const lines = code.value.split("\n").map((_, k) => element("div", [k + 1], marked.includes(k + 1) ? "marked" : ""));
  numbers.replaceChildren(...lines);
  code.rows = Math.max(lines.length + 1, 8);
}

function setBusy(busy, text) {
  run.disabled = busy;
  stop.disabled = !busy;
  status.textContent = text;
}

function endWorker(text) {
  worker.terminate();
  worker = null;
  setBusy(false, text);
}

function startWorker() {
  worker = new Worker(new URL("paste_worker.js", import.meta.url), { type: "module" });
  worker.onerror = () => endWorker("Python could not start. Check your connection, and try again.");
  worker.onmessage = ({ data }) => {
    if (data.failure) {
      endWorker(data.failure);
    } else if (data.blocks) {
      report.replaceChildren(...data.blocks.map(draw));
      if (data.code === code.value) numberLines(data.lines);
      setBusy(false, "");
      report.firstChild.scrollIntoView({ block: "center" });
    } else {
      status.textContent = "Running…";
    }
  };
}

run.onclick = () => {
  if (location.protocol === "file:") {
    status.textContent = "A browser won't start Python from a file. Serve this folder with python -m http.server.";
    return;
  }
  report.replaceChildren();
  numberLines();
  setBusy(true, "Loading Python…");
  if (!worker) startWorker();
  worker.postMessage(code.value);
};
stop.onclick = () => endWorker("Stopped.");
code.oninput = () => numberLines();
code.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run.click();
};
numberLines();
setBusy(false, "");
