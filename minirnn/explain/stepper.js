// Shows the stops that stepper.py lists. Text only ever enters the page as text nodes, never as HTML.
(() => {
  const style = STYLE;

  function make(tag, attributes = {}, ...children) {
    const drawn = ["svg", "g", "rect", "path", "text"].includes(tag);
    const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
    for (const [name, value] of Object.entries(attributes)) {
      if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
      else node.setAttribute(name, value);
    }
    node.append(...children.flat(Infinity));
    return node;
  }

  // A value with one number for a whole row serves every unit. Another narrow value has none for the later units.
  const entry = (values, unit) => (values.length === 1 ? values[0] : values[unit]);

  function number(value) {
    if (value === undefined) return "–";
    if (typeof value === "string") return value;
    const tiny = value !== 0 && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e5);
    return (tiny ? value.toExponential(2) : String(value)).replace("-", "−");
  }

  function symbol(name) {
    const [stem, ...rest] = name.split("_");
    if (name === "tanh_c") return "tanh c";
    const colour = { output: "output", next: "next" }[rest.at(-1)] ?? "";
    return make("span", { class: colour }, make("i", {}, stem), make("sub", {}, rest.join(",")));
  }

  function arrow(x1, y1, x2, y2) {
    const dx = Math.sign(x2 - x1), dy = Math.sign(y2 - y1), [x, y] = [x2 - 8 * dx, y2 - 8 * dy];
    const head = `M${x2} ${y2}L${x - 4 * dy} ${y - 4 * dx}L${x + 4 * dy} ${y + 4 * dx}`;
    return [make("path", { d: `M${x1} ${y1}L${x} ${y}` }), make("path", { d: head, class: "head" })];
  }

  function start(host, scans) {
    let scan = scans[0], row = 0, unit = 0, at = 0;
    const stepOf = (stop) => scan.steps[stop.t - scan.steps[0].t];
    const firstStop = (direction, t) => scan.stops.findIndex((stop) => stop.direction === direction && stop.t === t);
    const lastStop = (direction, t) => scan.stops.findLastIndex((stop) => stop.direction === direction && stop.t === t);

    function diagram() {
      const GAP = 104, BOX = 84, TOP = 62, RAIL = 58, now = scan.stops[at];
      const height = Math.max(RAIL * scan.states.length + 20, 46 + 16 * scan.gates.length), bottom = TOP + height;
      const parts = scan.steps.map((step, k) => {
        const left = GAP + k * (GAP + BOX), right = left + BOX, middle = left + BOX / 2, valid = step.valid[row];
        const values = new Map(step.values), value = (name) => entry(values.get(name)[row], unit);
        // An arrow is faint, and has no number, until the stop that computes it has been reached.
        const flow = (kind, stop, name, line, x, y) => !values.has(name) ? [] : make("g",
          { class: `${kind} ${at >= stop ? "" : "waiting"}` },
          arrow(...line), at >= stop ? make("text", { x, y }, `${name.split("_")[0]} ${number(value(name))}`) : []);
        const done = lastStop("forward", step.t), entered = firstStop("backward", step.t), passed = lastStop("backward", step.t);
        const box = make("rect", {
          x: left, y: TOP, width: BOX, height, rx: 8, onclick: () => go(firstStop(now.direction, step.t)),
          class: `box ${valid ? "" : "masked"} ${now.t === step.t ? `current ${now.direction}` : ""}`,
        });
        const rails = scan.states.map((s, n) => {
          const y = bottom - 30 - RAIL * n;
          const through = (kind, dy, stop) => make("path", { d: `M${left} ${y + dy}h${BOX}`, class: `${kind} ${at >= stop ? "" : "waiting"}` });
          return [
            k ? [] : flow("forward", 0, `${s}_prev`, [left - GAP + 4, y - 6, left, y - 6], left - GAP / 2, y - 12),
            flow("forward", done, s, [right, y - 6, right + GAP, y - 6], right + GAP / 2, y - 12),
            flow("next", passed, `d${s}_prev`, [left, y + 6, left - GAP, y + 6], left - GAP / 2, y + 21),
            step === scan.steps.at(-1) ? flow("next", entered, `d${s}_next`, [right + GAP, y + 6, right, y + 6], right + GAP / 2, y + 21) : [],
            valid ? [] : [through("forward", -6, done), entered < 0 ? [] : through("next", 6, passed)],
          ];
        });
        const gates = !valid || at < done ? [] : scan.gates.map((gate, n) => {
          const y = TOP + 42 + 16 * n, level = Math.min(Math.abs(value(gate)) || 0, 1);
          return [
            make("text", { x: left + 12, y }, gate.slice(0, 2)),
            make("rect", { x: left + 22, y: y - 9, width: 54, height: 10, class: "track" }),
            make("rect", { x: left + 22, y: y - 9, width: 54 * level, height: 10, class: "level forward", opacity: value(gate) < 0 ? 0.45 : 1 }),
          ];
        });
        const output = scan.output;
        return [
          box, rails, gates,
          make("text", { x: middle, y: TOP + 18, class: "title" }, valid ? `step ${step.t}` : `${step.t}: masked`),
          flow("forward", done, output, [middle - 8, TOP, middle - 8, 14], middle - 50, 36),
          flow("output", entered, `d${output}_output`, [middle + 8, 14, middle + 8, TOP], middle + 54, 36),
          make("g", { class: valid ? "" : "waiting" }, arrow(middle, bottom + 22, middle, bottom)),
          make("text", { x: middle, y: bottom + 37 }, `x[${step.positions[row]}]`),
        ];
      });
      const width = GAP + scan.steps.length * (GAP + BOX);
      const svg = make("svg", { width, height: bottom + 44, role: "img", "aria-label": "The unrolled steps" }, parts);
      picture.replaceChildren(svg);
      picture.scrollLeft = GAP + (now.t - scan.steps[0].t) * (GAP + BOX) + BOX / 2 - picture.clientWidth / 2;
    }

    function remark(stop, valid) {
      const forward = stop.direction === "forward";
      if (stop.kind === "sum") return stop.remark;
      if (stop.kind === "mask" && valid) return "This row is not masked here, so it keeps what the cell computed.";
      if (stop.kind === "mask") return forward ? "Masked: the states are copied." : "Masked: the gradient passes through unchanged.";
      if (valid) return stop.remark;
      return forward ? "This row is masked here, so this result will be thrown away." : "This row is masked here, so the cell is given zeros.";
    }

    function details() {
      const stop = scan.stops[at], valid = stepOf(stop).valid[row], reads = new Map(stop.reads);
      const commas = (items) => items.flatMap((item, k) => (k ? [", ", item] : [item]));
      const bracketed = (value) => (value < 0 ? `(${number(value)})` : number(value));
      const filled = stop.equation.map((piece) => {
        if (typeof piece === "string") return piece;
        return reads.has(piece[0]) ? bracketed(entry(reads.get(piece[0])[row], unit)) : symbol(piece[0]);
      });
      const results = commas(stop.results.map(([, values]) => number(entry(values[row], unit))));
      const skipped = stop.kind === "mask" && valid, units = [...Array(scan.units).keys()];
      const shapes = new Map(stop.shapes), hasMatrix = stop.shapes.some(([, shape]) => shape.length > 2);
      const shapeOf = (name) => (shapes.has(name) ? make("span", { class: "small" }, ` (${shapes.get(name).join(", ")})`) : []);
      const line = (kind) => ([name, values]) => make("tr", { class: kind }, make("th", {}, symbol(name), shapeOf(name)),
        values[row].map((value, k) => make("td", { class: k === unit || values[row].length === 1 ? "chosen" : "" }, number(value))));
      panel.className = `panel ${skipped || (stop.kind === "cell" && !valid) ? "discarded" : ""}`;
      panel.replaceChildren(
        make("div", {},
          make("div", { class: `title ${stop.direction}` }, `${stop.direction === "forward" ? "Forward" : "Backward"}, step ${stop.t}`),
          make("div", { class: "equation" }, commas(stop.results.map(([name]) => symbol(name))), " = ",
            stop.equation.map((piece) => (typeof piece === "string" ? piece : symbol(piece[0])))),
          make("div", { class: "worked" }, results, stop.elementwise && !skipped ? [" = ", filled] : []),
          make("pre", {}, stop.source),
          make("div", { class: "small" }, stop.place),
          make("div", { class: "remark" }, remark(stop, valid)),
          hasMatrix ? make("div", { class: "small" }, "The entries of a matrix count as units, row after row.") : []),
        make("table", {},
          make("tr", { class: "small" }, make("th"), units.map((k) => make("th", {}, `unit ${k}`))),
          stop.reads.map(line("read")), stop.results.map(line("result"))));
    }

    function go(stop) {
      at = Math.max(0, Math.min(stop, scan.stops.length - 1));
      slider.max = scan.stops.length - 1;
      slider.value = at;
      counter.textContent = `${at + 1} / ${scan.stops.length}`;
      diagram();
      details();
    }

    function jump(by) {
      const { direction, t } = scan.stops[at], first = firstStop(direction, t), before = scan.stops[Math.max(at - 1, 0)];
      if (by > 0) go(lastStop(direction, t) + 1);
      else go(at > first ? first : firstStop(before.direction, before.t));
    }

    function choose(next) {
      [scan, row, unit] = [next, 0, 0];
      const menu = (name, labels, set) => labels.length < 2 ? [] : make("select",
        { "aria-label": name, onchange: (event) => set(event.target.selectedIndex) },
        labels.map((label, k) => make("option", name === "scan" && scans[k] === scan ? { selected: "" } : {}, label)));
      const counted = (name, count) => [...Array(count).keys()].map((k) => `${name} ${k}`);
      menus.replaceChildren(...[
        scans.length > 1 ? menu("scan", scans.map((s) => s.label), (k) => choose(scans[k])) : make("span", { class: "title" }, scan.label),
        menu("row", counted("row", scan.rows), (k) => { row = k; go(at); }),
        menu("unit", counted("unit", scan.units), (k) => { unit = k; go(at); }),
        make("span", { class: "forward" }, "→ values"),
        make("span", { class: "output" }, "↓ gradient from the output"),
        make("span", { class: "next" }, "← gradient from the next step"),
      ].flat());
      note.textContent = `Keys: ← and → move by a line, with Shift by a step. ${scan.note}`;
      go(0);
    }

    function onkeydown(event) {
      const by = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
      if (!by || event.altKey || event.metaKey) return;
      event.preventDefault();
      event.stopPropagation();
      if (event.shiftKey) jump(by);
      else go(at + by);
    }

    const menus = make("div", { class: "bar" }), picture = make("div", { class: "diagram" }), panel = make("div");
    const note = make("div", { class: "small note" }), counter = make("span", { class: "small counter" });
    const slider = make("input", { type: "range", min: 0, "aria-label": "stop", oninput: () => go(Number(slider.value)) });
    const button = (label, name, by) => make("button", { "aria-label": name, onclick: () => go(at + by) }, label);
    const controls = make("div", { class: "bar" }, button("←", "previous", -1), slider, button("→", "next", 1), counter);
    const root = make("div", { class: "stepper", tabindex: 0, onkeydown }, menus, picture, controls, panel, note);
    // A shadow root hides the static view, and keeps the notebook's styles and ours apart.
    host.setAttribute("data-lm-suppress-shortcuts", "true");
    host.attachShadow({ mode: "open" }).append(make("style", {}, style), root);
    choose(scan);
    if (document.body.hasAttribute("data-minirnn-page")) root.focus();
  }

  for (const host of document.querySelectorAll(".minirnn-stepper")) {
    const data = host.querySelector('script[type="application/json"]');
    if (data && !host.shadowRoot) start(host, JSON.parse(data.textContent));
  }
})();
