// Draws the figures that tools/site_notebooks.py put into a page, with their controls.

const NARROW = 560; // pixels. Below this, panels stand above one another.
const LABEL_LETTERS = 16; // in a line of a row's name, on a narrow page

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function plainText(markup) {
  return new DOMParser().parseFromString(markup.replaceAll("<br>", " "), "text/html").body.textContent;
}

function wrapped(text, letters) {
  const lines = new RegExp(`(.{1,${letters}}|\\S+?)(?: |(?<=:)|$)`, "g");
  return plainText(text).match(lines)?.map((line) => line.trim().replaceAll("<", "&lt;")).join("<br>") ?? text;
}

function panelSuffixes(layout) {
  return Object.keys(layout).filter((key) => /^xaxis\d*$/.test(key)).map((key) => key.slice(5)).sort();
}

// The panels of `plots.beside`, whose headings are the first annotations.
function stackPanels(layout) {
  const suffixes = panelSuffixes(layout);
  const [each, gap] = [Math.min(layout.height, 560) - 150, 115];
  const whole = suffixes.length * (each + gap) - gap;
  suffixes.forEach((suffix, place) => {
    const top = 1 - (place * (each + gap)) / whole;
    layout[`xaxis${suffix}`].domain = [0, 1];
    const yaxis = layout[`yaxis${suffix}`];
    yaxis.domain = [Math.max(0, top - each / whole), top];
    if (yaxis.showticklabels === false && layout.yaxis.showticklabels !== false) {
      Object.assign(yaxis, { showticklabels: true, title: layout.yaxis.title });
    }
    Object.assign(layout.annotations[place], { x: 0.5, y: top });
  });
  layout.height = whole + 150;
}

function fitToPhone(layout, data) {
  if (layout.xaxis2?.domain && layout.annotations) stackPanels(layout);
  for (const suffix of panelSuffixes(layout)) {
    const [xaxis, yaxis] = [layout[`xaxis${suffix}`], layout[`yaxis${suffix}`] ?? {}];
    if (xaxis.title?.text) xaxis.title.text = wrapped(xaxis.title.text, 32);
    const names = data.flatMap((trace) => trace.y).filter((y) => typeof y === "string");
    const long = new Set(names.filter((name) => name.length > LABEL_LETTERS));
    yaxis.labelalias = Object.fromEntries([...long].map((n) => [n, wrapped(n, LABEL_LETTERS)]));
    if (yaxis.ticktext) yaxis.ticktext = yaxis.ticktext.map((n) => wrapped(String(n), LABEL_LETTERS));
    const lines = Object.values(yaxis.labelalias).map((name) => name.split("<br>").length);
    if (long.size) layout.height += 15 * new Set(names).size * (Math.max(...lines) - 1.5);
  }
  if (layout.legend?.orientation === "v") {
    layout.legend = { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" };
    layout.height += 40;
  } else if (layout.showlegend !== false) {
    const named = data.filter((trace) => trace.name && trace.showlegend !== false);
    layout.height += 12 * Math.max(0, named.length - 1);
  }
  if (layout.sliders) {
    Object.assign(layout.sliders[0], { x: 0.25, len: 0.75 });
    layout.updatemenus[0].x = 0.18;
  }
  layout.margin = { ...layout.margin, l: 10, r: 15 };
}

function makeControl({ name, is_slider, start, labels }, onMove) {
  const shown = element("output", { textContent: is_slider ? labels[start] : "" });
  const input = is_slider
    ? element("input", { type: "range", min: 0, max: labels.length - 1, value: start })
    : element("select", {}, ...labels.map((label, i) => new Option(label, i, false, i === start)));
  input.addEventListener("input", () => {
    shown.textContent = is_slider ? labels[input.value] : "";
    onMove();
  });
  return { input, label: element("label", {}, name, input, shown) };
}

function kernelNote() {
  const link = element("a", { href: document.querySelector("a.binder").href }, "Run it on Binder");
  const reason = "This figure's controls compute too much for a page, so it shows their first setting. ";
  return element("p", { className: "needs-kernel" }, reason, link, " to move them.");
}

function show(figure) {
  const { controls, states, parts, frames, needs_kernel } = JSON.parse(figure.firstChild.textContent);
  const [caption, plot] = [element("figcaption"), element("div")];
  const made = controls.map((control) => makeControl(control, draw));
  const row = element("div", { className: "controls" }, ...made.map(({ label }) => label));
  figure.append(row, caption, plot, ...(needs_kernel ? [kernelNote()] : []));
  let width;

  function draw() {
    const state = states[made.map(({ input }) => input.value).join(",")];
    const [layout, ...data] = structuredClone(state.map((place) => parts[place]));
    caption.textContent = plainText((layout.title?.text ?? "").replace("<br><", ". <"));
    layout.height -= layout.margin.t - 45;
    Object.assign(layout, { title: undefined, width, dragmode: false, margin: { ...layout.margin, t: 45 } });
    layout.font = { color: getComputedStyle(figure).color };
    for (const menu of layout.updatemenus ?? []) Object.assign(menu, { bgcolor: "#eee", font: { color: "#222" } });
    if (width < NARROW) fitToPhone(layout, data);
    Plotly.react(plot, { data, layout, frames, config: { displayModeBar: false } });
  }

  new ResizeObserver(() => {
    if (!plot.clientWidth || plot.clientWidth === width) return;
    width = plot.clientWidth;
    draw();
  }).observe(figure);
  new MutationObserver(() => width && draw()).observe(document.documentElement, { attributeFilter: ["data-theme"] });
}

addEventListener("DOMContentLoaded", () => document.querySelectorAll(".dglib-figure").forEach(show));
