// The profile, and what a view selects of it.

// A thread is idle if it is less busy than this share of the busiest.
const IDLE = 0.05;
// Unless some thread runs for this share, the waits are what there is to see.
const BUSY = 0.01;

function parse(bytes) {
  let at = 0;
  const number = () => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = bytes[at++];
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
  };
  const column = (Type, rising) => {
    const values = new Type(number());
    for (let i = 0; i < values.length; i++) values[i] = number() + (rising && i ? values[i - 1] : 0);
    return values;
  };
  const length = number();
  const data = JSON.parse(new TextDecoder().decode(bytes.subarray(at, (at += length))));

  // Labels that differ only in their line have the first of them as their function.
  const functions = new Map();
  data.labels = data.labels.map(([text, kind, tint, origin, line], id) => {
    const key = `${kind === null} ${text}`;
    if (!functions.has(key)) functions.set(key, id);
    return { text, kind, tint, origin, line, function: functions.get(key) };
  });

  // Nodes are in preorder, so a node's descendants are those from it up to its end.
  const label = column(Int32Array), parent = column(Int32Array), end = new Int32Array(label.length);
  for (let node = label.length - 1; node >= 0; node--) {
    parent[node] = node - parent[node];
    end[node] ||= node + 1;
    end[parent[node]] ||= end[node];
  }
  data.nodes = { label, parent, end };
  data.rows = { node: column(Int32Array, true), lane: column(Int32Array), now: column(Float64Array), base: column(Float64Array) };
  const cells = () => ({ row: column(Int32Array, true), slice: column(Int32Array), weight: column(Float64Array) });
  data.cells = { now: cells(), base: cells() };
  data.total = { now: sum(data.rows.now), base: sum(data.rows.base) };
  data.waiting = deepest(data, data.labels.map(({ kind }) => data.kinds[kind]?.[0] === "waiting"));
  data.idle = idleThreads(data);
  return data;
}

// For each node, the innermost of it and its callers whose label passes; zero for none.
function deepest(data, passes) {
  const { label, parent } = data.nodes, found = new Int32Array(label.length);
  for (let node = 1; node < label.length; node++) found[node] = passes[label[node]] ? node : found[parent[node]];
  return found;
}

function idleThreads({ rows, lanes, labels, nodes, waiting }) {
  const [all, running] = [0, 0].map(() => new Float64Array(labels.length));
  for (let row = 0; row < rows.node.length; row++) {
    const thread = lanes[rows.lane[row]][0], wait = waiting[rows.node[row]], weight = rows.now[row] + rows.base[row];
    all[thread] += weight;
    if (!wait || labels[nodes.label[wait]].text === "[waiting: CPU]") running[thread] += weight;
  }
  const busiest = all.reduce((most, weight, thread) => Math.max(most, weight && running[thread] / weight), 0);
  return new Set(lanes.map(([thread]) => thread).filter((thread) => busiest >= BUSY && running[thread] < IDLE * busiest * all[thread]));
}

// Each row's weight on one side within these slices of time.
function weightsWithin(data, side, slices) {
  if (!slices) return data.rows[side];
  const { row, slice, weight } = data.cells[side], weights = new Float64Array(data.rows.node.length);
  for (let cell = 0; cell < row.length; cell++) if (slice[cell] >= slices[0] && slice[cell] < slices[1]) weights[row[cell]] += weight[cell];
  return weights;
}

// The rows that the view lets through, with their weights on each side. `size` is the side that is drawn.
function select(data, { thread, group, running, idle, slices, base: drawsBase }) {
  const { rows } = data, isBaseWhole = !slices || slices[0] >= data.baseSlices;
  const now = weightsWithin(data, "now", slices), base = weightsWithin(data, "base", isBaseWhole ? null : slices);
  const size = drawsBase ? base : now, isShown = (row) => !(running && data.waiting[rows.node[row]]);
  const ofLanes = new Float64Array(data.lanes.length);
  for (let row = 0; row < size.length; row++) if (isShown(row)) ofLanes[rows.lane[row]] += size[row];

  // Where nothing else is left, the idle threads are what there is to see.
  const inGroup = (lane) => group < 0 || lane[1] === group;
  const present = new Set(data.lanes.filter((lane, i) => inGroup(lane) && ofLanes[i]).map((lane) => lane[0]));
  const idlers = [...present].filter((label) => data.idle.has(label)).length;
  const hidden = idle || thread >= 0 || idlers === present.size ? 0 : idlers;
  const inThread = (lane) => (thread >= 0 ? lane[0] === thread : !(hidden && data.idle.has(lane[0])));
  const lanes = data.lanes.map((lane) => inThread(lane) && inGroup(lane)), kept = new Uint8Array(size.length);
  for (let row = 0; row < kept.length; row++) kept[row] = lanes[rows.lane[row]] && isShown(row);
  return { kept, now, base, size, ofLanes, inThread, inGroup, hidden, isBaseWhole };
}

