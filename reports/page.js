"use strict";
// Users' text reaches the page only through text nodes and attribute values.

const data = JSON.parse(document.getElementById("data").textContent);
const COLUMNS = ["verdict", "case", "target", "options", "fault", "routes", "remarks", "message",
                 "reproHead", "reproTail"];
const COLUMN = Object.fromEntries(COLUMNS.map((name, index) => [name, index]));
const BINS = ["0", "≤0.1", "≤1", "≤10", "≤100", "≤1k", "≤10k", ">10k", "∞"];
const FIRST_WRONG_BIN = 3;
const GLYPHS = {pass: "✓", unsupported: "–", inconclusive: "?"};
const ALL_ROWS = Array.from({length: data.rows.length / COLUMNS.length}, (_, row) => row);

const byId = (id) => document.getElementById(id);
const code = (row, column) => data.rows[row * COLUMNS.length + COLUMN[column]];
const text = (row, column) => data.strings[code(row, column)];
const verdictOf = (row) => data.verdicts[code(row, "verdict")];
const isFailure = (verdict) => !(verdict in GLYPHS);
const kindOf = (verdict) => (verdict === "pass" ? "pass" : isFailure(verdict) ? "failing" : "unjudged");
const distinct = (column) =>
  [...new Set(ALL_ROWS.map((row) => code(row, column)))].map((place) => data.strings[place]);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function figure(caption, description, width, height, shapes) {
  const picture = svg("svg", {width, height, role: "img", "aria-label": description}, ...shapes);
  return html("figure", {}, html("figcaption", {}, caption), html("div", {class: "scroll"}, picture));
}

function histogram({output, run, histogram: counts}) {
  const [step, floor, tallest] = [44, 100, Math.log1p(Math.max(...counts))];
  const shapes = counts.flatMap((count, bin) => {
    const height = (80 * Math.log1p(count)) / tallest;
    const x = (bin + 0.5) * step;
    return [
      svg("rect", {x: x - 18, y: floor - height, width: 36, height,
                   class: bin < FIRST_WRONG_BIN ? "right" : "wrong"}),
      svg("text", {x, y: floor - height - 4}, count || ""),
      svg("text", {x, y: floor + 14}, BINS[bin]),
    ];
  });
  const line = FIRST_WRONG_BIN * step;
  shapes.push(svg("path", {d: `M${line} 0V${floor + 32}`, class: "edge nested"}),
              svg("text", {x: line - 30, y: floor + 30}, "allowed"),
              svg("text", {x: line + 26, y: floor + 30}, "wrong"));
  return figure(`Error ÷ allowance in ${output}, run ${run}`,
                counts.map((count, bin) => `${BINS[bin]}: ${count}`).join(", "),
                BINS.length * step, floor + 34, shapes);
}

// A square's size is the share of its block that is wrong.
function errorMap({output, shape, map}) {
  const columns = map[0].length;
  const step = Math.max(8, Math.min(24, Math.floor(384 / columns), Math.floor(192 / map.length)));
  const [width, height] = [columns * step, map.length * step];
  const squares = map.flatMap((line, y) => [...line].flatMap((digit, x) => {
    const side = (step - 1) * Math.sqrt(0.15 + (0.85 * digit) / 9);
    const margin = (step - side) / 2;
    return digit === "0" ? [] : [svg("rect", {x: x * step + margin, y: y * step + margin,
                                              width: side, height: side, class: "wrong"})];
  }));
  return figure(`Where in ${output} [${shape}], last axis across`,
                `${squares.length} of ${columns * map.length} blocks hold wrong elements`,
                width, height, [svg("rect", {width, height, class: "box"}), ...squares]);
}

// Each node sits one layer below its last source, and each source just above its first reader.
function layOut(nodes) {
  const layers = [];
  for (const [, , , sources] of nodes) layers.push(Math.max(-1, ...sources.map((s) => layers[s])) + 1);
  nodes.forEach(([, , , sources], index) => {
    const readers = layers.filter((_, reader) => nodes[reader][3].includes(index));
    if (!sources.length && readers.length) layers[index] = Math.min(...readers) - 1;
  });
  const used = [];
  const places = layers.map((layer) => ({layer}));
  // Nodes that compute take the first columns, which keeps a chain straight.
  for (const computes of [true, false]) {
    places.filter((_, index) => nodes[index][3].length > 0 === computes)
      .forEach((place) => (place.slot = used[place.layer] = (used[place.layer] ?? -1) + 1));
  }
  return places;
}

function programGraph(nodes) {
  const [boxWidth, boxHeight, stepX, stepY] = [132, 30, 152, 48];
  const places = layOut(nodes).map(({layer, slot}) => ({x: slot * stepX + 14, y: layer * stepY + 1}));
  const short = (label) => (label.length > 18 ? label.slice(0, 17) + "…" : label);
  const edges = nodes.flatMap(([, , , sources], index) => sources.map((source) => {
    const [from, to] = [places[source], places[index]];
    const [x0, y0, x1] = [from.x + boxWidth / 2, from.y + boxHeight, to.x + boxWidth / 2];
    // An edge that skips layers keeps to the gap beside its source's column.
    const detour = to.y - from.y > stepY ? `L${from.x - 8} ${y0 + 14}V${to.y - 14}` : "";
    return svg("path", {class: "edge", d: `M${x0} ${y0}${detour}L${x1} ${to.y}`});
  }));
  const boxes = nodes.map(([op, name, depth], index) => svg(
    "g", {transform: `translate(${places[index].x} ${places[index].y})`},
    svg("title", {}, `${op} ${name}`),
    svg("rect", {width: boxWidth, height: boxHeight, rx: /^[a-z]/.test(op) ? 14 : 2,
                 class: depth ? "box nested" : "box"}),
    svg("text", {x: boxWidth / 2, y: 13, "font-weight": 600}, short(op)),
    svg("text", {x: boxWidth / 2, y: 25}, short(name))));
  const nested = nodes.some(([, , depth]) => depth) ? "; dashed nodes are inside a body" : "";
  return figure("The program" + nested, nodes.map(([op, name]) => `${op} ${name}`).join(", "),
                Math.max(...places.map(({x}) => x)) + stepX,
                Math.max(...places.map(({y}) => y)) + boxHeight + 2, [...edges, ...boxes]);
}

function cellDetails(row) {
  const {doc, graph} = data.cases[code(row, "case")] ?? {doc: "", graph: []};
  const figures = (data.pictures[row] ?? []).flatMap((picture) => [histogram(picture), errorMap(picture)]);
  if (isFailure(verdictOf(row)) && graph.length) figures.push(programGraph(graph));
  return html("div", {},
              html("p", {class: "hint"}, `${doc} Routes: ${text(row, "routes") || "none"}.`),
              text(row, "message") && html("pre", {}, text(row, "message")),
              html("pre", {class: "command", tabindex: 0, "aria-label": "Command that repeats this cell"},
                   text(row, "reproHead") + text(row, "reproTail")),
              html("div", {class: "figures"}, ...figures));
}

function cellEntry(row) {
  const verdict = verdictOf(row);
  const entry = html("details", {}, html(
    "summary", {},
    html("span", {class: `badge ${kindOf(verdict)}`}, `${GLYPHS[verdict] ?? "✗"} ${verdict}`),
    html("b", {}, text(row, "case")), ` ${text(row, "target")}${text(row, "options")}`,
    html("span", {class: "hint"}, text(row, "remarks"))));
  entry.addEventListener("toggle", () => entry.append(cellDetails(row)), {once: true});
  return entry;
}

// Only one page is ever in the document, however many items there are.
function paginate(nav, items, size, draw) {
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  const label = html("span", {});
  let page = 0;
  const turn = (by) => {
    page = Math.min(last, Math.max(0, page + by));
    label.textContent = `Page ${page + 1} of ${last + 1}`;
    draw(items.slice(page * size, (page + 1) * size));
  };
  const button = (name, by) => Object.assign(html("button", {}, name), {onclick: () => turn(by)});
  nav.replaceChildren(...(last ? [button("Previous", -1), label, button("Next", 1)] : []));
  turn(0);
}

function showCells(rows, scope) {
  const groups = {failing: [], unjudged: [], pass: []};
  for (const row of rows) groups[kindOf(verdictOf(row))].push(row);
  byId("count").textContent = `${rows.length} ${scope}, failures first.`;
  paginate(byId("cells-pages"), Object.values(groups).flat(), 25,
           (page) => byId("cells").replaceChildren(...page.map(cellEntry)));
  if (groups.failing.length) byId("cells").firstChild.open = true;
}

function square(name, target, rows) {
  if (!rows) return html("td", {});
  const counts = {};
  for (const verdict of rows.map(verdictOf)) counts[verdict] = (counts[verdict] ?? 0) + 1;
  const failing = rows.filter((row) => isFailure(verdictOf(row))).length;
  const label = failing ? `✗ ${failing}/${rows.length}`
    : Object.keys(GLYPHS).filter((v) => counts[v]).map((v) => `${GLYPHS[v]} ${counts[v]}`).join(" ");
  const button = html("button", {
    class: failing ? "failing" : counts.pass ? "pass" : "unjudged",
    style: `--share: ${failing / rows.length}`,
    tabindex: -1,
    "aria-label": `${name} on ${target}: ${Object.entries(counts).map(([v, n]) => `${n} ${v}`).join(", ")}`,
  }, label);
  button.onclick = () => {
    showCells(rows, `of ${name} on ${target}`);
    byId("cells-title").focus();
  };
  return html("td", {}, button);
}

function showMatrix(rows, targets) {
  const total = {name: "All cases", squares: new Map()};
  const lines = new Map();
  const add = ({squares}, target, row) => (squares.get(target) ?? squares.set(target, []).get(target)).push(row);
  for (const row of rows) {
    const name = text(row, "case");
    if (!lines.has(name)) lines.set(name, {name, squares: new Map(), failing: false});
    lines.get(name).failing ||= isFailure(verdictOf(row));
    add(lines.get(name), text(row, "target"), row);
    add(total, text(row, "target"), row);
  }
  const columns = targets.filter((target) => total.squares.has(target));
  const tableRow = ({name, squares}) => html(
    "tr", {}, html("th", {scope: "row"}, name), ...columns.map((t) => square(name, t, squares.get(t))));
  const head = html("tr", {}, html("td", {}),
                    ...columns.map((target) => html("th", {scope: "col"}, target.replace(" ", "\n"))));
  const totals = tableRow(total);
  paginate(byId("matrix-pages"), [...lines.values()].sort((a, b) => b.failing - a.failing), 12, (page) => {
    byId("matrix").replaceChildren(head, totals, ...page.map(tableRow));
    totals.querySelector("button")?.setAttribute("tabindex", 0);
  });
}

function moveInMatrix(event) {
  const move = {ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1]}[event.key];
  const from = event.target.closest("td");
  if (!move || !from) return;
  event.preventDefault();
  let [y, x, cell] = [from.parentNode.rowIndex, from.cellIndex, null];
  do {
    cell = byId("matrix").rows[(y += move[0])]?.cells[(x += move[1])];
  } while (cell && !cell.querySelector("button"));
  cell?.querySelector("button").focus();
}

function filteredRows() {
  const [words, verdict, target, fault, route] =
    ["text", "verdict", "target", "fault", "route"].map((id) => byId(id).value);
  const terms = words.toLowerCase().split(/\s+/).filter(Boolean)
    .map((term) => data.strings.map((string) => string.toLowerCase().includes(term)));
  return ALL_ROWS.filter((row) =>
    (!verdict || verdictOf(row) === verdict || (verdict === "failing" && isFailure(verdictOf(row)))) &&
    (!target || text(row, "target") === target) &&
    (!fault || (text(row, "fault") || "none") === fault) &&
    (!route || text(row, "routes").split(" ").includes(route)) &&
    terms.every((found) => found[code(row, "case")] || found[code(row, "options")]));
}

function showCoverage() {
  for (const kind of ["route", "gate", "fault", "defect", "flag", "operator", "type"]) {
    const goals = data.coverage.filter(([own]) => own === kind);
    if (!goals.length) continue;
    const reached = goals.filter(([, , cells]) => cells).length;
    const items = goals.map(([, name, cells]) => html(
      "li", {}, html("span", {}, name), cells ? html("span", {}, cells) : html("b", {}, "✗ none")));
    byId("coverage").append(html("details", kind === "route" ? {open: ""} : {},
                                 html("summary", {}, `${kind}s: ${reached} of ${goals.length}`),
                                 html("div", {}, html("ul", {class: "goals"}, ...items))));
  }
}

function start() {
  document.title = byId("headline").textContent = "Lockstep " + data.headline;
  byId("extent").textContent = data.extent;
  const problems = data.problems.slice(0, 20);
  if (data.problems.length > 20) problems.push(`and ${data.problems.length - 20} more`);
  byId("problems").append(...problems.map((problem) => html("li", {}, problem)));

  const targets = distinct("target");
  const choices = {
    verdict: ["failing", ...data.verdicts],
    target: targets,
    fault: distinct("fault").map((fault) => fault || "none"),
    route: [...new Set(distinct("routes").flatMap((routes) => routes.split(" ")))].filter(Boolean).sort(),
  };
  for (const [id, values] of Object.entries(choices)) {
    byId(id).append(new Option("any", ""), ...values.map((value) => new Option(value, value)));
  }
  const refresh = () => {
    const rows = filteredRows();
    showMatrix(rows, targets);
    showCells(rows, "match the filters");
  };
  Object.assign(byId("filters"), {
    oninput: refresh,
    onreset: () => setTimeout(refresh),
    onsubmit: (event) => event.preventDefault(),
  });
  byId("matrix").onkeydown = moveInMatrix;
  refresh();
  showCoverage();
}

start();
