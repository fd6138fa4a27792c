"use strict";
// Names come from the model, so they only ever become text nodes.
const { report, boxes, lines, shaders, shaderOf, boxWidth, lineHeight } = JSON.parse(
  document.getElementById("data").textContent,
);
const kernels = report.run?.kernels ?? [];
const [canvas, svg, panel, search] = ["main", "svg", "aside", "#search"].map((x) => document.querySelector(x));
const SLOWEST = 15;
const MARGIN = 24;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) => fill(document.createElementNS(svg.namespaceURI, tag), attributes, children);
const table = (rows) => html("table", {}, ...rows.map((cells) => html("tr", {}, ...cells.map((x) => html("td", {}, x)))));
const section = (title, ...content) => [html("h2", {}, title), ...content];
const link = (box) => html("a", { href: `#${box.number}` }, box.value?.name ?? box.nodes.at(-1)?.name ?? box.labels[0]);

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const total = (numbers, key) => sum(numbers.map((number) => kernels[number][key] ?? 0));
const digits = (x) => Number(x.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 4 });
const time = (seconds) => (seconds < 1e-3 ? `${digits(seconds * 1e6)} µs` : `${digits(seconds * 1e3)} ms`);
const size = (bytes) => (bytes < 1e6 ? `${digits(bytes / 1e3)} kB` : `${digits(bytes / 1e6)} MB`);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

boxes.forEach((box, number) => Object.assign(box, { number, seconds: total(box.kernels, "seconds") }));
const seconds = sum(boxes.map((box) => box.seconds));
const slowest = boxes.filter((box) => box.seconds).sort((a, b) => b.seconds - a.seconds);
const share = (box) => `${((100 * box.seconds) / seconds).toFixed(1)}%`;

// The diagram

const paths = boxes.map(() => "");
for (const [source, x1, y1, x2, y2] of lines) {
  paths[source] += `M${x1} ${y1}C${x1} ${(y1 + y2) / 2} ${x2} ${(y1 + y2) / 2} ${x2} ${y2}`;
}
for (const box of boxes) {
  const frame = { width: boxWidth, height: box.height, rx: box.value ? 14 : 5 };
  const styles = box.labels.map((_, i) => (i === 0 ? "heading" : i === box.labels.length - 1 ? "where" : ""));
  const [x, y] = box.place;
  box.path = shape("path", { d: paths[box.number] });
  box.element = shape(
    "a",
    { class: `box ${box.role}`, href: `#${box.number}`, transform: `translate(${x - boxWidth / 2} ${y})` },
    shape("rect", { class: "frame", ...frame }),
    shape("rect", { class: "heat", ...frame, opacity: box.seconds && (0.55 * box.seconds) / slowest[0].seconds }),
    // An inner svg clips letters that are wider than the layout allowed for.
    shape("svg", frame, ...box.labels.map((text, i) => shape("text", { class: styles[i], x: 8, y: 3 + lineHeight * (i + 1) }, text))),
    shape("text", { x: boxWidth - 8, y: 3 + lineHeight, "text-anchor": "end" }, box.seconds ? time(box.seconds) : ""),
  );
  document.getElementById("lines").append(box.path);
  document.getElementById("boxes").append(box.element);
}

const bounds = svg.getBBox();
const [width, height] = [bounds.width + 2 * MARGIN, bounds.height + 2 * MARGIN];
svg.setAttribute("viewBox", `${bounds.x - MARGIN} ${bounds.y - MARGIN} ${width} ${height}`);
let scale = 1;

function zoom(factor) {
  const middle = (canvas.scrollTop + canvas.clientHeight / 2) / canvas.scrollHeight;
  const centre = (canvas.scrollLeft + canvas.clientWidth / 2) / canvas.scrollWidth;
  scale = Math.min(2, Math.max(0.05, scale * factor));
  fill(svg, { width: width * scale, height: height * scale }, []);
  canvas.scrollTo(centre * canvas.scrollWidth - canvas.clientWidth / 2, middle * canvas.scrollHeight - canvas.clientHeight / 2);
}

// The panel

function overview() {
  const values = boxes.filter((box) => box.value).map((box) => [box.role, html("span", {}, link(box), ` ${box.value.type}`)]);
  const having = (role) => boxes.filter((box) => box.role === role).map((box) => [box.nodes[0].type, link(box)]);
  const optional = (title, rows) => (rows.length ? section(title, table(rows)) : []);
  const run = report.run && [
    ["adapter", report.run.adapter],
    ...Object.entries(report.run.inputs),
    ...(report.run.device_bytes === null ? [] : [["device memory", size(report.run.device_bytes)]]),
  ];
  return [
    ...(report.error ? section("It could not be run", html("p", { class: "problem" }, report.error)) : []),
    ...optional("Unsupported", having("unsupported")),
    ...optional("Inputs and outputs", values),
    ...optional("This run", run ?? []),
    ...optional(
      "Slowest groups",
      slowest.slice(0, SLOWEST).map((box) => [time(box.seconds), html("span", {}, box.labels[0], " to ", link(box))]),
    ),
    ...optional("On the host", having("host")),
    ...optional("Operators", Object.entries(report.operators)),
  ];
}

function describeNode(node, open) {
  const named = (role, values) => values.map((value) => [role, `${value.name} ${value.type}`]);
  const rows = [...named("input", node.inputs), ...named("output", node.outputs), ...Object.entries(node.attributes)];
  return html("details", open ? { open: "" } : {}, html("summary", {}, html("b", {}, node.type), ` ${node.name}`), table(rows));
}

function describe(box) {
  const [flops, bytes] = [total(box.kernels, "flops"), total(box.kernels, "bytes")];
  const rate = (amount, unit) => (box.seconds ? `, ${digits(amount / box.seconds / 1e9)} ${unit}` : "");
  const facts = box.value ? [["name", box.value.name], ["type", box.value.type]] : [];
  if (box.seconds) facts.push(["time", `${time(box.seconds)}, ${share(box)} of the run`]);
  if (box.kernels.length) {
    facts.push(["dispatches", box.kernels.length]);
    facts.push(["work", `${digits(flops / 1e6)} MFLOP${rate(flops, "GFLOP/s")}`], ["data", size(bytes) + rate(bytes, "GB/s")]);
  }
  facts.push(...box.sources.map((source) => ["reads", link(boxes[source])]));
  facts.push(...boxes.filter((x) => x.sources.includes(box.number)).map((reader) => ["read by", link(reader)]));
  const sources = [...new Set(box.kernels.map((number) => shaderOf[number]))].map((x) => html("pre", {}, shaders[x]));
  return [
    html("p", {}, html("a", { href: "#overview" }, "← Overview")),
    ...section(box.role === "kernel" ? box.labels[0] : box.role, table(facts)),
    ...(box.nodes.length ? section(count(box.nodes.length, "node"), ...box.nodes.map((x) => describeNode(x, box.nodes.length < 3))) : []),
    ...(sources.length ? section("WGSL", ...sources) : []),
  ];
}

// The address holds the choice, so that Back works and a view can be shared.
function show() {
  const box = /^#\d+$/.test(location.hash) ? boxes[location.hash.slice(1)] : undefined;
  document.querySelectorAll(".chosen").forEach((element) => element.classList.remove("chosen"));
  panel.replaceChildren(...(box ? describe(box) : overview()));
  panel.scrollTop = 0;
  if (!box) return;
  [box.element, box.path].forEach((element) => element.classList.add("chosen"));
  const [seen, view] = [box.element, canvas].map((element) => element.getBoundingClientRect());
  const isHidden = seen.top < view.top || seen.bottom > view.bottom || seen.left < view.left || seen.right > view.right;
  if (isHidden) box.element.scrollIntoView({ block: "center", inline: "center" });
}

let matches = [];
search.addEventListener("input", () => {
  const text = search.value.toLowerCase();
  const words = (box) => [box.labels[0], box.value?.name ?? "", ...box.nodes.flatMap((node) => [node.type, node.name])];
  matches = boxes.filter((box) => words(box).some((word) => word.toLowerCase().includes(text)));
  const found = new Set(matches);
  boxes.forEach((box) => box.element.classList.toggle("dimmed", !found.has(box)));
  document.getElementById("found").textContent = text ? `${matches.length} found` : "";
});
search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !matches.length) return;
  const present = Number(location.hash.slice(1) || NaN);
  location.hash = (matches.find((box) => box.number > present) ?? matches[0]).number;
  search.focus();
});
document.getElementById("in").addEventListener("click", () => zoom(1.4));
document.getElementById("out").addEventListener("click", () => zoom(1 / 1.4));
addEventListener("hashchange", show);

document.title = `${report.model} · mlgraph`;
document.querySelector("h1").textContent = report.model;
document.getElementById("summary").textContent = [
  count(sum(Object.values(report.operators)), "node"),
  kernels.length && `${count(kernels.length, "kernel")} from ${count(shaders.length, "shader")}`,
  seconds && time(seconds),
  `${size(report.weight_bytes)} of weights`,
].filter(Boolean).join(" · ");
zoom(Math.max(0.7, Math.min(1, canvas.clientWidth / width)));
boxes[0].element.scrollIntoView({ block: "center", inline: "center" });
canvas.scrollTop = 0;
show();
