// The graph, the strip and the legend.

const ROW = 19, NARROWEST = 0.6;
const MATCH = [305, 85], GROWN = 4, SHRUNK = 214, NEUTRAL = [220, 12];

function tintOf(box) {
  if (view.matches?.labels[box.label]) return MATCH;
  if (!data.base) return labelOf(box).tint;
  if (!view.root.now || !view.root.base) return NEUTRAL;
  const change = growth(box), larger = Math.max(box.now / view.root.now, box.base / view.root.base);
  return [change > 0 ? GROWN : SHRUNK, 100 * Math.sqrt(Math.abs(change) / larger)];
}

function layOut() {
  const width = $("flame").clientWidth, scale = width / view.focus.size, pending = [[view.focus, 0]], { matches } = view;
  [view.placed, view.specks] = [[], []];
  for (let box = view.focus.parent; box; box = box.parent) view.placed.push({ box, x: 0, width, outside: true });
  let deepest = 0;
  while (pending.length && view.focus.size) {
    let [box, x] = pending.pop();
    view.placed.push({ box, x, width: box.size * scale });
    deepest = Math.max(deepest, box.depth + 1);
    const wide = [];
    for (const child of box.children) {
      if (child.size * scale >= NARROWEST) wide.push([child, x]);
      else if (matches && (matches.labels[child.label] || child.holds(matches.nodes))) view.specks.push([x, child.depth]);
      x += child.size * scale;
    }
    pending.push(...wide.reverse());
  }
  $("spacer").style.height = `${Math.max((deepest + 1) * ROW, $("scroller").clientHeight)}px`;
  // The scroll bar has just come or gone.
  if ($("flame").clientWidth !== width) return layOut();
  draw();
}

function draw() {
  const { scrollTop, clientHeight } = $("scroller"), [pen, whole] = context($("flame"), clientHeight);
  const colour = palette(), ink = theme("ink");
  pen.font = `12px ${theme("mono")}`;
  const letter = pen.measureText("m").width;
  for (const { box, x, width, outside } of view.placed) {
    const y = box.depth * ROW - scrollTop;
    if (y < -ROW || y > clientHeight) continue;
    pen.globalAlpha = outside ? 0.5 : 1;
    pen.fillStyle = colour(tintOf(box));
    pen.fillRect(x, y, width > 3 ? width - 1 : width, ROW - 1);
    pen.fillStyle = pen.strokeStyle = ink;
    const letters = Math.floor((width - 7) / letter), text = letters >= 3 && textOf(box);
    if (text) pen.fillText(text.length > letters ? `${text.slice(0, letters - 1)}…` : text, x + 4, y + ROW / 2, width - 6);
    if (box === view.cursor) pen.strokeRect(x + 0.5, y + 0.5, Math.max(width - 2, 1), ROW - 2);
  }
  // Matches that are too narrow to draw still show where they are.
  [pen.globalAlpha, pen.fillStyle] = [1, colour(MATCH)];
  for (const [x, depth] of view.specks) pen.fillRect(Math.min(x, whole - 2), depth * ROW - scrollTop, 2, ROW - 1);
  pen.fillStyle = ink;
  if (!view.root.size) pen.fillText("There are no samples here.", 4, ROW);
  const [name, facts] = $("detail").children;
  name.textContent = textOf(view.cursor);
  facts.textContent = factsOf(view.cursor);
  $("flame").title = `${name.textContent}\n${facts.textContent}`;
}

// The strip's layers from the bottom up: matches, and then each kind of innermost frame. A comparison has no colour for kinds.
function measureStrip() {
  const { rows, nodes, labels } = data, cells = data.cells[state.base && data.baseSlices ? "base" : "now"];
  const tints = [MATCH, ...data.kinds.map(([, tint]) => tint), NEUTRAL], layers = [];
  for (let cell = 0; cell < cells.row.length; cell++) {
    const row = cells.row[cell], node = rows.node[row];
    if (!view.selection.kept[row]) continue;
    const layer = view.matches?.holds(row) ? 0 : data.base || !node ? tints.length - 1 : 1 + labels[nodes.label[node]].kind;
    (layers[layer] ??= new Float64Array(data.slices))[cells.slice[cell]] += cells.weight[cell];
  }
  view.strip = layers.map((weights, layer) => [weights, tints[layer]]).filter(Boolean);
}

function drawStrip(slices = state.slices) {
  if (!data.slices) return;
  const bars = innerHeight < 700 ? 24 : 44, [pen, width] = context($("strip"), bars + 16), colour = palette(), step = width / data.slices;
  const heights = new Float64Array(data.slices);
  const tops = view.strip.map(([weights, tint]) => [heights.map((_, slice) => (heights[slice] += weights[slice])), tint]);
  const tallest = Math.max(...heights) || 1;
  pen.fillStyle = theme("panel");
  pen.fillRect(0, 0, width, bars);
  for (const [weights, tint] of tops.reverse()) {
    pen.fillStyle = colour(tint);
    pen.beginPath();
    weights.forEach((weight, slice) => pen.rect(slice * step, bars, step, (-bars * weight) / tallest));
    pen.fill();
  }
  pen.fillStyle = theme("faint");
  pen.font = "11px system-ui, sans-serif";
  const [first, last] = [secondsAt(0), secondsAt(data.slices)], least = ((last - first) * 90) / width;
  const round = least > 10 ? [15, 30, 60, 120, 300, 600, 1800, 3600] : [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(least)));
  const gap = round.find((n) => n >= least) ?? 3600 * Math.ceil(least / 3600);
  for (let tick = Math.ceil(first / gap); tick * gap < last - least / 2; tick++) {
    const x = ((tick * gap - first) / (last - first)) * width;
    pen.fillRect(x, bars, 1, 12);
    pen.fillText(time(tick * gap), x + 4, bars + 9);
  }
  if (!slices) return;
  const [left, right] = slices.map((slice) => slice * step);
  pen.strokeStyle = theme("accent");
  pen.strokeRect(left + 0.5, 0.5, right - left - 1, bars - 1);
  [pen.fillStyle, pen.globalAlpha] = [theme("paper"), 0.65];
  pen.fillRect(0, 0, left, bars);
  pen.fillRect(right, 0, width - right, bars);
}

function paint() {
  const present = new Set(data.labels.map((label) => label.kind));
  const keys = data.base ? [["grown in share", [GROWN, 90]], ["shrunk", [SHRUNK, 90]]] : data.kinds.filter((_, kind) => present.has(kind));
  fill($("legend"), [...keys, ...(view.matches ? [["match", MATCH]] : [])].map(([name, tint]) => element("span", {}, swatch(tint), name)));
  drawStrip();
  layOut();
}

