// Runs a visitor's code with paste_report.py, on the same Pyodide that JupyterLite uses.
import { loadPyodide } from "../lite/static/pyodide/pyodide.mjs";

async function start() {
  const pyodide = await loadPyodide({ packages: ["minirnn"], env: { MPLBACKEND: "agg" } }); // no page to draw on
  const program = await fetch(new URL("paste_report.py", import.meta.url));
  pyodide.runPython(await program.text(), { filename: "paste_report.py" });
  return { pyodide, reportAsJson: pyodide.globals.get("report_as_json") };
}

const started = start();

onmessage = async ({ data: code }) => {
  let trouble = "Python could not start. Check your connection, and try again.";
  try {
    const { pyodide, reportAsJson } = await started;
    await pyodide.loadPackagesFromImports(code);
    trouble = "Python itself stopped. Try a smaller case.";
    postMessage({ running: true });
    postMessage({ code, ...JSON.parse(reportAsJson(code)) });
  } catch (error) {
    console.error(error);
    postMessage({ failure: trouble });
  }
};
