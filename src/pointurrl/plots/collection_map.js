// The user's text reaches the page only through textContent.
const element = (id) => document.getElementById(id);
const make = (tag, properties, ...children) => {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
};
const data = JSON.parse(element("data").textContent), encoded = element("points").textContent;
const rows = data.names.map((_, row) => row), stride = encoded.length / rows.length;
const pointsOf = (row) => Int16Array.from(new Int8Array(bytes(encoded.substr(row * stride, stride)).buffer), (v) => 258 * v);

// Labels. The browser keeps those given here, each with the table's label that it replaced.
const storageKey = `pointurrl-labels-${data.key}`, labels = [...data.labels];
let warning = "";
function loadEdits() {
  try { return new Map(JSON.parse(localStorage.getItem(storageKey))); } catch { return new Map(); }
}
function restoreLabels() {
  const edits = loadEdits();
  for (const row of rows) {
    const [label, replaced] = edits.get(data.names[row]) ?? [];
    if (replaced === data.labels[row]) labels[row] = label;
  }
}
function giveLabel(label) {
  const edits = loadEdits();
  for (const row of selected) edits.set(data.names[row], [labels[row] = label, data.labels[row]]);
  try { localStorage.setItem(storageKey, JSON.stringify([...edits])); }
  catch { warning = " This browser cannot keep them: save before you leave."; }
}
function saveLabels() {
  const cell = (text) => `"${text.replace(/^(?=[=+@-])/, "'").replaceAll('"', '""')}"`;
  const lines = rows.filter((row) => labels[row]).map((row) => `${cell(data.names[row])},${cell(labels[row])}\r\n`);
  const file = new Blob(["\ufeffpath,label\r\n", ...lines], { type: "text/csv" });
  make("a", { href: URL.createObjectURL(file), download: "labels.csv" }).click();
}

// Colours and the filter.
const columns = [["group", data.groups.map(String)], ["label", labels], ...data.columns, ["outlier score", data.outlierScores.map(String)]];
const GREY = [150, 150, 150], selected = new Set(), thumbnails = new Map();
let colors = [], shown = rows, current = data.labelNext[0] ?? 0, choices = [];

function recolor() {
  const cells = columns[element("color").selectedIndex][1], number = (cell) => Number(cell.replace(",", "."));
  const values = [...new Set(cells)].filter(Boolean).sort(new Intl.Collator("en", { numeric: true }).compare);
  const ramp = (share) => [40 + 200 * share, 90 + 30 * share, 200 - 180 * share].map(Math.round);
  let entries = values.map((value, at) => [value, data.palette[at % data.palette.length]]);
  const isScale = values.length > 20 && element("color").selectedIndex > 1 && values.every((value) => isFinite(number(value)));
  if (isScale) entries = values.sort((a, b) => number(a) - number(b)).map((value, at) => [value, ramp(at / (values.length - 1))]);
  const colorOf = new Map(entries);
  colors = cells.map((cell) => colorOf.get(cell) ?? GREY);
  if (isScale) entries = [0, 0.25, 0.5, 0.75, 1].map((share) => entries[Math.round(share * (entries.length - 1))]);
  element("legend").replaceChildren(...entries.slice(0, 200).map(([value, color]) =>
    make("span", {}, make("i", { style: `background: rgb(${color})` }), value)));
  const before = choices[element("filter").selectedIndex]?.[0];
  choices = [["all", () => true], ["(blank)", (row) => !cells[row]], ...(isScale
    ? entries.slice(1).map(([high], at) => [`${entries[at][0]} to ${high}`,
      (row) => cells[row] && number(cells[row]) >= number(entries[at][0]) && number(cells[row]) <= number(high)])
    : values.map((value) => [value, (row) => cells[row] === value]))];
  element("filter").replaceChildren(...choices.map(([text]) => make("option", { textContent: text })));
  element("filter").selectedIndex = Math.max(0, choices.findIndex(([text]) => text === before));
  refilter();
}
function refilter() {
  const passes = choices[element("filter").selectedIndex][1], text = element("search").value.trim().toLowerCase();
  shown = rows.filter((row) => passes(row) && data.names[row].toLowerCase().includes(text));
  refresh();
}
const inColor = (canvas, row) => ({ canvas, xyz: pointsOf(row), colors: colors[row] });
function thumbnail(row) {
  const key = `${row} ${colors[row]}`;
  if (!thumbnails.has(key)) {
    if (thumbnails.size > 3000) thumbnails.clear();
    thumbnails.set(key, make("canvas", { width: 128, height: 128 }));
    draw(inColor(thumbnails.get(key), row), CAMERA);
  }
  return thumbnails.get(key);
}

// The map. Objects that have no room for a thumbnail are dots.
const map = element("map"), camera = { x: 0.5, y: 0.5, zoom: 1 };
let pictured = [], large = new Map(), drag = null;
const drawnAt = (row) => large.get(row) ?? locate(row);
const tile = () => (rows.length < 200 ? 64 : 48);
const locate = (row) => [(data.places[row][0] - camera.x) * camera.zoom * (map.clientWidth - 80) + map.clientWidth / 2,
  (data.places[row][1] - camera.y) * camera.zoom * (map.clientHeight - 100) + map.clientHeight / 2];
function drawMap() {
  const [width, height, side] = [map.clientWidth, map.clientHeight, tile()], context = map.getContext("2d"), taken = new Set();
  [map.width, map.height] = [width * devicePixelRatio, height * devicePixelRatio];
  context.scale(devicePixelRatio, devicePixelRatio);
  const visible = shown.map((row) => [row, ...locate(row)]).filter(([, x, y]) => x > -side && y > -side && x < width + side && y < height + side);
  // Where there is room for all, an object that would be hidden steps aside, along a spiral.
  const tries = visible.length < (width * height) / (1.5 * side * side) ? 200 : 1;
  const isFree = ([x, y]) => pictured.every(([, u, v]) => Math.hypot(u - x, v - y) > 0.8 * side);
  const isInside = ([x, y]) => Math.min(x, y, width - x, height - y - 20) > side / 2;
  pictured = [];
  for (const [row, x, y] of visible) {
    const cell = `${Math.floor(2 * x / side)} ${Math.floor(2 * y / side)}`;
    const place = (tries > 1 || !taken.has(cell)) && Array.from({ length: tries }, (_, step) =>
      [x + 0.25 * side * Math.sqrt(step) * Math.cos(2.4 * step), y + 0.25 * side * Math.sqrt(step) * Math.sin(2.4 * step)],
    ).find((one, step) => (!step || isInside(one)) && isFree(one));
    taken.add(cell);
    context.fillStyle = `rgb(${colors[row]})`;
    if (place) pictured.push([row, ...place]); else context.fillRect(x - 1.5, y - 1.5, 3, 3);
  }
  for (const [row, x, y] of pictured) context.drawImage(thumbnail(row), x - side / 2, y - side / 2, side, side);
  context.strokeStyle = "#1c2330";
  large = new Map(pictured.map(([row, ...place]) => [row, place]));
  for (const [row] of visible.filter(([row]) => selected.has(row))) {
    const [[x, y], reach] = [drawnAt(row), large.has(row) ? side / 2 : 4];
    context.strokeRect(x - reach, y - reach, 2 * reach, 2 * reach);
  }
  if (drag?.selects) context.strokeRect(drag.x, drag.y, drag.toX - drag.x, drag.toY - drag.y);
}
function findAt(x, y) {
  const nearest = (items) => items.reduce((best, [row, u, v]) => (Math.hypot(u - x, v - y) < best[1] ? [row, Math.hypot(u - x, v - y)] : best), [-1, Infinity]);
  const [dot, toDot] = nearest(shown.map((row) => [row, ...drawnAt(row)])), [picture, toPicture] = nearest(pictured);
  return toDot > 2 && toPicture < tile() / 2 ? picture : toDot < 12 ? dot : -1;
}
map.onpointerdown = (event) => {
  map.setPointerCapture(event.pointerId);
  drag = { x: event.offsetX, y: event.offsetY, toX: event.offsetX, toY: event.offsetY, selects: event.shiftKey };
};
map.onpointermove = (event) => {
  if (!drag) return void (map.title = data.names[findAt(event.offsetX, event.offsetY)] ?? "");
  if (!drag.selects) {
    camera.x -= (event.offsetX - drag.toX) / camera.zoom / (map.clientWidth - 80);
    camera.y -= (event.offsetY - drag.toY) / camera.zoom / (map.clientHeight - 100);
  }
  Object.assign(drag, { toX: event.offsetX, toY: event.offsetY });
  drawMap();
};
map.onpointerup = () => {
  const { x, y, toX, toY, selects } = drag;
  drag = null;
  if (Math.hypot(toX - x, toY - y) < 4) return pick(findAt(x, y), selects);
  for (const row of selects ? shown : []) {
    const [u, v] = drawnAt(row);
    if ((u - x) * (u - toX) <= 0 && (v - y) * (v - toY) <= 0) selected.add(row);
  }
  refresh();
};
map.onwheel = (event) => {
  event.preventDefault();
  const zoom = Math.max(0.7, Math.min(300, camera.zoom * Math.exp(-event.deltaY / 400))), change = 1 / camera.zoom - 1 / zoom;
  camera.x += change * (event.offsetX - map.clientWidth / 2) / (map.clientWidth - 80);
  camera.y += change * (event.offsetY - map.clientHeight / 2) / (map.clientHeight - 100);
  camera.zoom = zoom;
  drawMap();
};

// The lists, and the object in view.
function pick(row, adds) {
  if (!adds) selected.clear();
  if (row >= 0 && !selected.delete(row)) selected.add(current = row);
  refresh();
}
function card(row, note = labels[row]) {
  const canvas = make("canvas", { width: 128, height: 128 });
  canvas.getContext("2d").drawImage(thumbnail(row), 0, 0);
  const properties = { title: data.names[row], ariaPressed: selected.has(row), onclick: (event) => pick(row, event.shiftKey) };
  return make("button", properties, canvas, data.names[row].split("/").pop(), make("br"), make("small", {}, note));
}
const cards = (some, note) => make("div", { className: "cards" }, ...some.map((row) => card(row, note?.(row))));
function sections(keyOf, title) {
  const members = Map.groupBy(shown.filter((row) => keyOf(row) >= 0), keyOf);
  return [...members].sort(([a], [b]) => a - b).slice(0, length / 2).flatMap(([key, some]) => {
    const select = () => { selected.clear(); some.forEach((row) => selected.add(row)); refresh(); };
    return [make("h2", {}, `${title(key)}: ${some.length} objects `, make("button", { onclick: select }, "Select")), cards(some.slice(0, 4))];
  });
}
const originals = new Set(data.duplicateOf);
const lists = {
  Groups: () => sections((row) => data.groups[row], (key) => `Group ${key}`),
  Duplicates: () => sections((row) => (originals.has(row) ? row : data.duplicateOf[row]), () => "One surface"),
  Outliers: () => [cards(shown.toSorted((a, b) => data.outlierScores[b] - data.outlierScores[a]).slice(0, length), (row) => String(data.outlierScores[row]))],
  "Label next": () => [cards(data.labelNext.filter((row) => !labels[row] && shown.includes(row)).slice(0, length))],
};
let tab = "Groups", length = 60;
const viewed = [], turn = makeTurnable([element("view")], viewed);
function refresh() {
  drawMap();
  element("tabs").replaceChildren(...Object.keys(lists).map((name) =>
    make("button", { ariaPressed: name === tab, onclick: () => { [tab, length] = [name, 60]; refresh(); } }, name)));
  const items = lists[tab](), isCut = items.length >= length || items[0]?.children.length >= length;
  const more = make("button", { onclick: () => { length += 120; refresh(); } }, "Show more");
  element("list").replaceChildren(...(items.length ? items : [make("p", {}, "None.")]), ...(isCut ? [more] : []));
  element("name").textContent = data.names[current];
  viewed[0] = inColor(element("view"), current);
  turn(0, 0);
  const facts = [...columns.map(([name, cells]) => [name, cells[current]]), ["duplicate of", data.names[data.duplicateOf[current]]]];
  element("facts").replaceChildren(...facts.filter(([, cell]) => cell).flatMap(([name, cell]) => [make("dt", {}, name), make("dd", {}, cell)]));
  element("neighbors").replaceChildren(...data.neighbors[current].map((row, at) => card(row, `${data.cosines[current][at]} ${labels[row]}`)));
  element("known-labels").replaceChildren(...[...new Set(labels)].filter(Boolean).map((value) => make("option", { value })));
  element("apply").textContent = `Label ${selected.size} selected`;
  element("apply").disabled = !selected.size;
  element("status").textContent = `${shown.length} of ${rows.length} shown, ${labels.filter(Boolean).length} labelled.${warning}`;
}

element("color").replaceChildren(...columns.map(([name]) => make("option", { textContent: name })));
element("color").onchange = () => { choices = []; recolor(); };
element("filter").onchange = element("search").oninput = refilter;
element("select-shown").onclick = () => { selected.clear(); shown.forEach((row) => selected.add(row)); refresh(); };
element("labelling").onsubmit = (event) => { event.preventDefault(); giveLabel(element("label").value.trim()); recolor(); };
element("save").onclick = saveLabels;
onresize = drawMap;
onstorage = () => { restoreLabels(); recolor(); };
restoreLabels();
recolor();
