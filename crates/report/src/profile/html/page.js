// Drawing, and the answers to the pointer and the keys.

const ROW = 19, NARROWEST = 0.6, MATCH = [305, 85];
const $ = (id) => document.getElementById(id);
const filter = { thread: -1, group: -1, running: false, slices: null };
// `placed` holds the boxes that are wide enough to draw, and where. `cursor` is the one that the footer describes.
const view = { inverted: false, root: null, focus: null, cursor: null, placed: [], matches: null };
let data, selection;

function element(tag, text, properties) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function time(seconds) {
  if (seconds >= 3600) return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
  if (seconds >= 60) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  const [scale, unit] = seconds >= 1 || !seconds ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${+(seconds * scale).toPrecision(3)} ${unit}`;
}

function amount(weight) {
  if (data.nanoseconds) return time((weight * data.nanoseconds) / 1e9);
  if (!data.bytes) return `${weight.toLocaleString("en")} sample${weight === 1 ? "" : "s"}`;
  const power = Math.floor(Math.log2(weight || 1) / 10);
  return `${+(weight / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power]}`;
}

const percent = (weight) => `${((100 * weight) / (view.root.now || 1)).toFixed(1)}%`;
const growth = (box) => box.now / view.root.now - box.base / (view.root.base || 1);
const labelOf = (box) => data.labels[box.label] ?? { text: "all", tint: [220, 12] };
const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const secondsAt = (slice) => (data.span[0] + ((data.span[1] - data.span[0]) * slice) / data.slices) / 1e6;

function palette() {
  const lightness = +theme("lightness"), calm = lightness < 50 ? 0.75 : 1;
  return ([hue, saturation]) => `hsl(${hue} ${saturation * calm}% ${lightness}%)`;
}

function tintOf(box) {
  if (view.matches?.labels[box.label]) return MATCH;
  if (!data.hasBase) return labelOf(box).tint;
  const share = box.now / view.root.now, change = growth(box);
  return [change > 0 ? 4 : 214, 100 * Math.sqrt(Math.abs(change) / Math.max(share, share - change))];
}

function context(canvas, height) {
  canvas.style.height = `${height}px`;
  const width = canvas.clientWidth, pen = canvas.getContext("2d");
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  return [pen, width];
}

// Makes the tree anew after a change of filter, keeping the zoom as far as it still exists.
function rebuild(keepZoom = true) {
  const path = [];
  for (let box = view.focus; keepZoom && box?.parent; box = box.parent) path.push(box.label);
  selection = select(data, filter);
  view.focus = view.root = (view.inverted ? bottomUp : topDown)(data, selection);
  for (const label of path.reverse()) {
    const next = view.focus.children.find((child) => child.label === label);
    if (!next) break;
    view.focus = next;
  }
  $("invert").ariaPressed = view.inverted;
  $("running").ariaPressed = filter.running;
  [$("thread").value, $("group").value] = [filter.thread, filter.group];
  view.cursor = view.focus;
  search();
}

function search() {
  const query = $("search").value, test = matcher(query), { rows } = data;
  view.matches = null;
  $("matched").textContent = "";
  if (query) {
    const nodes = nodesUnder(data, test), labels = Uint8Array.from(data.labels, test);
    const holds = (row) => nodes[rows.node[row]] || labels[data.lanes[rows.lane[row]][0]];
    let weight = 0;
    for (let row = 0; row < rows.node.length; row++) if (selection.kept[row] && holds(row)) weight += selection.now[row];
    view.matches = { labels, holds };
    $("matched").textContent = weight ? `${percent(weight)} matched, ${amount(weight)}` : "No match";
  }
  measureStrip();
  layOut();
}

function layOut() {
  const width = $("flame").clientWidth, scale = width / view.focus.now, pending = [[view.focus, 0]];
  view.placed = [];
  for (let box = view.focus.parent; box; box = box.parent) view.placed.push({ box, x: 0, width, outside: true });
  let deepest = 0;
  while (pending.length && view.focus.now) {
    let [box, x] = pending.pop();
    view.placed.push({ box, x, width: box.now * scale });
    deepest = Math.max(deepest, box.depth);
    const wide = [];
    for (const child of box.children) {
      if (child.now * scale >= NARROWEST) wide.push([child, x]);
      x += child.now * scale;
    }
    pending.push(...wide.reverse());
  }
  $("spacer").style.height = `${Math.max((deepest + 1) * ROW, $("scroller").clientHeight)}px`;
  // The scroll bar has just come or gone.
  if ($("flame").clientWidth !== width) return layOut();
  draw();
}

function draw() {
  const { scrollTop, clientHeight } = $("scroller"), [pen] = context($("flame"), clientHeight);
  const colour = palette(), ink = theme("ink");
  pen.font = "12px ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace";
  const letter = pen.measureText("m").width;
  for (const { box, x, width, outside } of view.placed) {
    const y = box.depth * ROW - scrollTop;
    if (y < -ROW || y > clientHeight) continue;
    pen.globalAlpha = outside ? 0.5 : 1;
    pen.fillStyle = colour(tintOf(box));
    pen.fillRect(x, y, width > 3 ? width - 1 : width, ROW - 1);
    pen.fillStyle = pen.strokeStyle = ink;
    const letters = Math.floor((width - 7) / letter), { text } = labelOf(box);
    if (letters >= 3) pen.fillText(text.length > letters ? `${text.slice(0, letters - 1)}…` : text, x + 4, y + ROW / 2, width - 6);
    if (box === view.cursor) pen.strokeRect(x + 0.5, y + 0.5, Math.max(width - 2, 1), ROW - 2);
  }
  if (!view.root.now) {
    pen.fillStyle = ink;
    pen.fillText("There are no samples here.", 4, ROW);
  }
  describe(view.cursor);
}

function describe(box) {
  const { text, kind, origin } = labelOf(box), parts = [`${percent(box.now)} of all, ${amount(box.now)}`];
  if (!view.inverted && kind) parts.push(`self ${percent(box.own)}, ${amount(box.own)}`);
  if (data.hasBase && box.parent) parts.push(`${growth(box) >= 0 ? "+" : ""}${(100 * growth(box)).toFixed(1)} points since the base`);
  if (box.parent) parts.push(origin ?? kind ?? "thread");
  const [name, facts] = $("detail").children;
  [name.textContent, facts.textContent, $("flame").title] = [text, parts.join("  ·  "), text];
}

function measureStrip() {
  const { cells, rows } = data, [all, running, matched] = [0, 0, 0].map(() => new Float64Array(data.slices));
  for (let cell = 0; cell < cells.row.length; cell++) {
    const row = cells.row[cell], slice = cells.slice[cell], weight = cells.weight[cell];
    if (!selection.kept[row]) continue;
    all[slice] += weight;
    if (!data.waiting[rows.node[row]]) running[slice] += weight;
    if (view.matches?.holds(row)) matched[slice] += weight;
  }
  view.strip = [[all, [210, 75]], [running, [32, 88]], [matched, MATCH]];
  drawStrip(filter.slices);
}

function drawStrip(slices) {
  if (!data.slices) return;
  const BARS = 44, [pen, width] = context($("strip"), 60), colour = palette(), step = width / data.slices;
  const tallest = Math.max(...view.strip[0][0]) || 1;
  pen.fillStyle = theme("panel");
  pen.fillRect(0, 0, width, BARS);
  for (const [weights, tint] of view.strip) {
    pen.fillStyle = colour(tint);
    pen.beginPath();
    weights.forEach((weight, slice) => pen.rect(slice * step, BARS, step, (-BARS * weight) / tallest));
    pen.fill();
  }
  pen.fillStyle = theme("faint");
  pen.font = "11px system-ui, sans-serif";
  const [first, last] = [secondsAt(0), secondsAt(data.slices)], least = ((last - first) * 90) / width;
  const round = least > 10 ? [15, 30, 60, 120, 300, 600, 1800, 3600] : [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(least)));
  const gap = round.find((n) => n >= least) ?? 3600 * Math.ceil(least / 3600);
  for (let tick = Math.ceil(first / gap); tick * gap < last - least / 2; tick++) {
    const x = ((tick * gap - first) / (last - first)) * width;
    pen.fillRect(x, BARS, 1, 12);
    pen.fillText(time(tick * gap), x + 4, BARS + 9);
  }
  $("range").textContent = "Drag across the strip to select a time.";
  if (!slices) return;
  const [left, right] = slices.map((slice) => slice * step);
  pen.strokeStyle = theme("accent");
  pen.strokeRect(left + 0.5, 0.5, right - left - 1, BARS - 1);
  [pen.fillStyle, pen.globalAlpha] = [theme("paper"), 0.65];
  pen.fillRect(0, 0, left, BARS);
  pen.fillRect(right, 0, width - right, BARS);
  const [from, to] = slices.map((slice) => +secondsAt(slice).toFixed(3));
  const exact = data.thinned ? `, estimated from a share of the samples; report --from ${from} --to ${to} is exact` : "";
  $("range").textContent = `Selected ${time(from)} to ${time(to)}${exact}.`;
}

function moveCursor(box) {
  if (!box) return;
  view.cursor = box;
  const scroller = $("scroller"), y = box.depth * ROW;
  scroller.scrollTop = Math.min(y, Math.max(scroller.scrollTop, y + 2 * ROW - scroller.clientHeight));
  draw();
}

function zoom(box) {
  view.focus = view.cursor = box;
  layOut();
}

// The next placed box that passes the test, going round in reading order.
function nextPlaced(direction, test) {
  const boxes = view.placed.map(({ box }) => box).filter((box) => box === view.cursor || test(box));
  return boxes.at((boxes.indexOf(view.cursor) + direction) % boxes.length);
}

function change(settings) {
  Object.assign(filter, settings);
  rebuild();
}

function shiftTime(direction) {
  const [from, to] = filter.slices ?? [0, 0], length = to - from || Math.ceil(data.slices / 10);
  const start = Math.max(0, Math.min(data.slices - length, filter.slices ? from + direction * length : 0));
  if (data.slices) change({ slices: [start, start + length] });
}

function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  const present = new Set(data.labels.map((label) => label.kind));
  const keys = data.hasBase ? [["grown", [4, 90]], ["shrunk", [214, 90]]] : data.kinds.filter(([name]) => present.has(name));
  $("legend").replaceChildren(...keys.flatMap(([name, tint]) => [element("i", "", { style: `background: ${palette()(tint)}` }), name]));
  rebuild();
}

const sameRow = (box) => box.depth === view.cursor.depth;
const isMatch = (box) => view.matches?.labels[box.label];
const KEYS = {
  ArrowUp: () => moveCursor(view.cursor.parent),
  ArrowDown: () => {
    const below = view.placed.map(({ box }) => box).filter((box) => box.parent === view.cursor);
    moveCursor(below.sort((a, b) => b.now - a.now)[0]);
  },
  ArrowLeft: () => moveCursor(nextPlaced(-1, sameRow)),
  ArrowRight: () => moveCursor(nextPlaced(1, sameRow)),
  Enter: () => zoom(view.cursor),
  Backspace: () => zoom(view.focus.parent ?? view.root),
  Escape: () => {
    if (view.focus !== view.root) return zoom(view.root);
    if (!$("search").value) filter.slices = null;
    $("search").value = "";
    rebuild();
  },
  "/": () => $("search").select(),
  n: () => moveCursor(nextPlaced(1, isMatch)),
  N: () => moveCursor(nextPlaced(-1, isMatch)),
  i: () => {
    view.inverted = !view.inverted;
    rebuild(false);
  },
  w: () => change({ running: !filter.running }),
  "[": () => shiftTime(-1),
  "]": () => shiftTime(1),
  c: () => navigator.clipboard?.writeText(labelOf(view.cursor).text),
  d: () => setTheme(!document.documentElement.classList.contains("dark")),
  0: () => {
    Object.assign(filter, { thread: -1, group: -1, running: false, slices: null });
    $("search").value = "";
    rebuild(false);
  },
  "?": () => $("keys").showModal(),
};

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || $("keys").open || event.target.matches("select")) return;
  if (event.target === $("search")) {
    if (event.key === "Enter" || event.key === "Escape") $("scroller").focus();
    if (event.key === "Enter") KEYS.n();
  } else if (Object.hasOwn(KEYS, event.key) && !(event.key === "Enter" && event.target.matches("button, summary"))) {
    event.preventDefault();
    KEYS[event.key]();
  }
}

function listen() {
  const boxAt = ({ offsetX, offsetY }) => {
    const depth = Math.floor((offsetY + $("scroller").scrollTop) / ROW);
    return view.placed.find(({ box, x, width }) => box.depth === depth && offsetX >= x && offsetX < x + width)?.box;
  };
  $("flame").onpointermove = (event) => {
    const box = boxAt(event);
    $("flame").style.cursor = box ? "pointer" : "";
    if (!box || box === view.cursor) return;
    view.cursor = box;
    draw();
  };
  $("flame").onclick = (event) => zoom(boxAt(event) ?? view.focus);

  const strip = $("strip");
  const sliceAt = ({ offsetX }) => Math.max(0, Math.min(data.slices - 1, Math.floor((offsetX / strip.clientWidth) * data.slices)));
  strip.onpointerdown = (down) => {
    const anchor = sliceAt(down), start = down.clientX;
    const dragged = (event) => (Math.abs(event.clientX - start) < 3 ? null : [Math.min(anchor, sliceAt(event)), Math.max(anchor, sliceAt(event)) + 1]);
    strip.setPointerCapture(down.pointerId);
    strip.onpointermove = (event) => drawStrip(dragged(event));
    strip.onpointerup = (event) => {
      strip.onpointermove = strip.onpointerup = null;
      change({ slices: dragged(event) });
    };
  };

  for (const [id, key] of Object.entries({ invert: "i", running: "w", reset: "0", theme: "d", help: "?" })) $(id).onclick = KEYS[key];
  for (const id of ["thread", "group"]) $(id).onchange = () => change({ [id]: +$(id).value });
  $("keys").onclick = () => $("keys").close();
  $("search").oninput = search;
  $("scroller").onscroll = draw;
  document.onkeydown = onKey;
  new ResizeObserver(() => (drawStrip(filter.slices), layOut())).observe($("scroller"));
}

function fillMenu(id, all, side, nameOf) {
  const weights = new Map(), ofLanes = new Float64Array(data.lanes.length);
  data.rows.lane.forEach((lane, row) => (ofLanes[lane] += data.rows.now[row]));
  data.lanes.forEach((lane, i) => ofLanes[i] && weights.set(lane[side], (weights.get(lane[side]) ?? 0) + ofLanes[i]));
  const entries = [...weights].sort(side ? (a, b) => nameOf(a[0]).localeCompare(nameOf(b[0]), "en", { numeric: true }) : (a, b) => b[1] - a[1]);
  $(id).append(element("option", all, { value: -1 }));
  for (const [value, weight] of entries) $(id).append(element("option", `${nameOf(value)} (${amount(weight)})`, { value }));
  $(id).hidden = entries.length < 2;
}

const ready = unpack($("data").textContent).then((unpacked) => {
  data = unpacked;
  data.waiting = nodesUnder(data, (label) => label.kind === "waiting");
  $("facts").textContent = data.facts;
  $("caveats").firstChild.textContent = `${data.caveats.length} caveat${data.caveats.length === 1 ? "" : "s"}`;
  $("caveats").lastChild.append(...data.caveats.map((line) => element("li", line)));
  $("verdict").append(...data.verdict.map((line) => element("li", line)));
  const shown = { caveats: data.caveats.length, verdict: data.verdict.length, time: data.slices, running: data.waiting.includes(1) };
  for (const id in shown) $(id).hidden = !shown[id];
  fillMenu("thread", "All threads", 0, (label) => data.labels[label].text);
  fillMenu("group", data.groups.some((name) => name.startsWith("rank ")) ? "All ranks" : "All processes", 1, (group) => data.groups[group]);
  const dark = matchMedia("(prefers-color-scheme: dark)");
  dark.onchange = () => setTheme(dark.matches);
  setTheme(dark.matches);
  listen();
  $("scroller").focus();
});
