// The state of the view, its place in the address, and all that follows from it.

const SWITCHES = ["inverted", "running", "idle", "lines", "base", "regex"];
// `zoom` is the labels from the root to the box that fills the width.
const opening = () => ({
  thread: -1, group: -1, slices: null, zoom: [], query: "",
  ...Object.fromEntries(SWITCHES.map((name) => [name, name === "lines" && data.opensWithLines])),
});
// `placed` holds the boxes that are wide enough to draw, and where. `cursor` is the one that the footer describes.
const view = { selection: null, root: null, focus: null, cursor: null, placed: [], specks: [], matches: null, strip: [] };
let data, state;

function toAddress(replaces) {
  const first = opening(), text = (value) => (Array.isArray(value) ? value.join(".") : `${value}`);
  const changed = Object.keys(first).filter((name) => text(state[name]) !== text(first[name]));
  address.write(changed.map((name) => [name, text(state[name])]), replaces);
}

// Anybody may have written it, or it may be another page's.
function fromAddress() {
  const fields = address.read(), found = opening(), numbers = (name) => fields.get(name)?.split(".").map(Number) ?? [];
  for (const name of SWITCHES) if (fields.has(name) && !$(name).hidden) found[name] = fields.get(name) === "true";
  ["thread", "group"].forEach((name, side) => (found[name] = data.lanes.find((lane) => lane[side] === numbers(name)[0])?.[side] ?? -1));
  const [from, to] = numbers("slices");
  return { ...found, zoom: numbers("zoom"), query: fields.get("query") ?? "", slices: from >= 0 && from < to && to <= data.slices ? [from, to] : null };
}

// Makes the tree anew, keeping the zoom as far as it still exists.
function rebuild() {
  view.selection = select(data, state);
  view.root = (state.inverted ? bottomUp : topDown)(data, view.selection, (label) => (state.lines ? label : data.labels[label].function));
  view.focus = view.root;
  for (const label of state.zoom) {
    const { children } = view.focus, same = (child) => data.labels[child.label].function === data.labels[label]?.function;
    const next = children.find((child) => child.label === label) ?? children.find(same);
    if (!next) break;
    view.focus = next;
  }
  view.cursor = view.focus;
  state.zoom = pathOf(view.focus);
  fillMenus();
  $("shown").textContent = shown();
}

function pathOf(box) {
  const path = [];
  for (; box.parent; box = box.parent) path.push(box.label);
  return path.reverse();
}

// Each entry has the amount that choosing it would show.
function fillMenus() {
  const { ofLanes, inGroup, inThread } = view.selection, hasRanks = data.groups.some((name) => name.startsWith("rank "));
  const menus = [["thread", inGroup, (label) => data.labels[label].text], ["group", inThread, (group) => data.groups[group]]];
  menus.forEach(([id, passes, nameOf], side) => {
    const weights = new Map(state[id] >= 0 ? [[state[id], 0]] : []);
    data.lanes.forEach((lane, i) => ofLanes[i] && passes(lane) && weights.set(lane[side], (weights.get(lane[side]) ?? 0) + ofLanes[i]));
    const entries = [...weights].sort(side ? (a, b) => byText(nameOf(a[0]), nameOf(b[0])) : (a, b) => b[1] - a[1]);
    const all = side ? (hasRanks ? "All ranks" : "All processes") : !state.idle && !$("idle").hidden ? "Busy threads" : "All threads";
    fill($(id), element("option", { value: -1 }, all), entries.map(([value, weight]) => element("option", { value }, `${nameOf(value)} (${amount(weight)})`)));
    $(id).value = state[id];
  });
}

// A test for the text of a frame. Letter case never matters.
function matcher({ query, regex }) {
  if (!regex) return (text) => text.toLowerCase().includes(query.toLowerCase());
  const pattern = new RegExp(query, "i");
  return (text) => pattern.test(text);
}

function search() {
  [view.matches, $("matched").textContent] = [null, ""];
  if (!state.query) return;
  let test;
  try {
    test = matcher(state);
  } catch {
    $("matched").textContent = "That is no regular expression.";
    return;
  }
  const { rows } = data, { kept, size } = view.selection;
  const labels = data.labels.map((label) => test(label.text) || (state.lines && test(withLine(label)))), nodes = deepest(data, labels);
  const holds = (row) => nodes[rows.node[row]] || (!state.inverted && labels[data.lanes[rows.lane[row]][0]]);
  let weight = 0;
  for (let row = 0; row < kept.length; row++) if (kept[row] && holds(row)) weight += size[row];
  view.matches = { labels, nodes, holds };
  $("matched").textContent = weight ? `Matched ${share(weight)}, ${exact(weight)}.` : "No match in what is shown.";
}

function show(next) {
  const isSameTree = state && Object.keys(next).every((name) => name === "query" || name === "regex" || next[name] === state[name]);
  state = next;
  for (const name of SWITCHES) $(name).ariaPressed = state[name];
  $("search").value = state.query;
  if (!isSameTree) rebuild();
  search();
  measureStrip();
  paint();
}

function change(settings, replaces) {
  show({ ...state, ...settings });
  toAddress(replaces);
}

function zoom(box) {
  view.focus = view.cursor = box;
  state.zoom = pathOf(box);
  toAddress();
  layOut();
}

function moveCursor(box) {
  if (!box) return;
  view.cursor = box;
  const scroller = $("scroller"), y = box.depth * ROW;
  scroller.scrollTop = Math.min(y, Math.max(scroller.scrollTop, y + 2 * ROW - scroller.clientHeight));
  draw();
}

// Goes to a box, zooming out to it or in until it can be read.
function reveal(box) {
  if (!box) return;
  const LEGIBLE = 40, isLegibleIn = (outer) => (box.size / outer.size) * $("flame").clientWidth >= LEGIBLE;
  let [outer, isInside] = [box, false];
  for (let at = box; at; at = at.parent) {
    if (isLegibleIn(at)) outer = at;
    isInside ||= at === view.focus;
  }
  if (!isInside || !isLegibleIn(view.focus)) zoom(outer);
  moveCursor(box);
}

