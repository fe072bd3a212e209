// The answers to the pointer and the keys, and the start.

// The next box that is drawn in the cursor's row, going round.
function beside(direction) {
  const boxes = view.placed.map(({ box }) => box).filter((box) => box.depth === view.cursor.depth);
  return boxes.at((boxes.indexOf(view.cursor) + direction) % boxes.length);
}

function shiftTime(direction) {
  const [from, to] = state.slices ?? [0, 0], length = to - from || Math.ceil(data.slices / 10);
  const start = Math.max(0, Math.min(data.slices - length, state.slices ? from + direction * length : 0));
  if (data.slices) change({ slices: [start, start + length] });
}

const goToMatch = (direction) => view.matches && reveal(nextMatch(view.cursor, direction, view.matches));
const flip = (name, more) => () => $(name).hidden || change({ [name]: !state[name], ...more });

function showVanished(label) {
  change({ ...opening(), idle: true, base: true, query: data.labels[label].text });
  const labels = data.labels.map((_, id) => id === label);
  reveal(nextMatch(view.root, 1, { labels, nodes: deepest(data, labels) }));
}

const KEYS = {
  ArrowUp: () => moveCursor(view.cursor.parent),
  ArrowDown: () => {
    const below = view.placed.map(({ box }) => box).filter((box) => box.parent === view.cursor);
    moveCursor(below.sort((a, b) => b.size - a.size)[0]);
  },
  ArrowLeft: () => moveCursor(beside(-1)),
  ArrowRight: () => moveCursor(beside(1)),
  Enter: () => zoom(view.cursor),
  Backspace: () => zoom(view.focus.parent ?? view.root),
  Escape: () => (view.focus !== view.root ? zoom(view.root) : change(state.query ? { query: "" } : { slices: null })),
  "/": () => ($("search").focus(), $("search").select()),
  n: () => goToMatch(1),
  N: () => goToMatch(-1),
  r: flip("regex"),
  i: flip("inverted", { zoom: [] }),
  w: flip("running"),
  t: flip("idle"),
  l: flip("lines"),
  b: flip("base"),
  "[": () => shiftTime(-1),
  "]": () => shiftTime(1),
  c: () => navigator.clipboard?.writeText(textOf(view.cursor)),
  d: followTheme(paint),
  0: () => (change(opening()), moveCursor(view.root)),
  "?": () => $("keys").showModal(),
};

function listenToGraph() {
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
  $("scroller").onscroll = draw;
  new ResizeObserver(() => (drawStrip(), layOut())).observe($("scroller"));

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
}

// Whatever has been used, the keys go to the graph again.
function listenToControls() {
  const toGraph = () => $("scroller").focus({ preventScroll: true });
  const buttons = { regex: "r", previous: "N", next: "n", inverted: "i", running: "w", idle: "t", lines: "l", base: "b", reset: "0", theme: "d", help: "?" };
  for (const [id, key] of Object.entries(buttons)) $(id).onclick = () => (toGraph(), KEYS[key]());
  for (const id of ["thread", "group"]) $(id).onchange = () => (toGraph(), change({ [id]: +$(id).value }));
  for (const id of ["gone", "verdict", "caveats"]) $(id).onclick = toGraph;
  // A search is one step of the history, however many letters it has.
  $("search").oninput = () => change({ query: $("search").value }, state.query !== "");
  $("search").onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== "Escape") return;
    event.preventDefault();
    toGraph();
    event.key === "Escape" ? change({ query: "" }) : goToMatch(event.shiftKey ? -1 : 1);
  };
  listenForKeys(KEYS);
}

function fillHeading() {
  const list = (id, summary, lines) => {
    $(id).firstChild.textContent = summary;
    fill($(id).lastChild, lines.map((line) => element("li", {}, line)));
  };
  $("title").textContent = document.title;
  $("facts").title = $("facts").textContent = data.facts;
  list("caveats", count(data.caveats.length, "caveat"), data.caveats);
  list("verdict", data.verdict[0], data.verdict.slice(1));
  $("verdict").open = innerWidth > 700 && innerHeight > 600;
  const gone = ([label, weight]) =>
    element("button", { className: "link", onclick: () => showVanished(label) }, `${data.labels[label].text.slice(0, 60)} (${amount(weight)})`);
  const more = data.vanishedCount - data.vanished.length;
  fill($("gone"), "Only in the base:", data.vanished.map(gone), more && element("button", { className: "link", onclick: KEYS.b }, `and ${more} more`));
  const kinds = (side) => new Set(data.lanes.map((lane) => lane[side])).size;
  const present = {
    caveats: data.caveats.length, verdict: data.verdict.length, gone: data.vanished.length, strip: data.slices, base: data.base,
    running: data.waiting.some(Boolean), lines: data.labels.some((label) => label.line),
    idle: data.idle.size && data.idle.size < kinds(0), thread: kinds(0) > 1, group: kinds(1) > 1,
  };
  for (const id in present) $(id).hidden = !present[id];
}

const ready = unpacked().then((bytes) => {
  data = parse(bytes);
  fillHeading();
  const showAddress = () => (show(fromAddress()), moveCursor(view.focus));
  showAddress();
  address.follow(showAddress);
  listenToGraph();
  listenToControls();
  $("scroller").focus({ preventScroll: true });
});
