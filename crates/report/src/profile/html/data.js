// The profile, and the trees made from it. A tree's boxes are worked out only when they are wide enough to draw.

async function unpack(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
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
  data.labels = data.labels.map(([text, kind, tint, origin]) => ({ text, kind: data.kinds[kind]?.[0], tint, origin }));

  // Nodes are in preorder, so a node's descendants are those from it up to its end.
  const label = column(Int32Array), parent = column(Int32Array), end = new Int32Array(label.length);
  for (let node = label.length - 1; node >= 0; node--) {
    parent[node] = node - parent[node];
    end[node] ||= node + 1;
    end[parent[node]] ||= end[node];
  }
  data.nodes = { label, parent, end };
  data.rows = { node: column(Int32Array, true), lane: column(Int32Array), now: column(Float64Array), base: column(Float64Array) };
  data.cells = { row: column(Int32Array, true), slice: column(Int32Array), weight: column(Float64Array) };
  return data;
}

// For each node, whether it or a caller has a label that passes the test.
function nodesUnder(data, test) {
  const { label, parent } = data.nodes, passes = Uint8Array.from(data.labels, test), under = new Uint8Array(label.length);
  for (let node = 1; node < label.length; node++) under[node] = under[parent[node]] | passes[label[node]];
  return under;
}

// Which rows the filter lets through, and each row's weight within the selected time.
function select(data, { thread, group, running, slices }) {
  const { rows, cells } = data;
  const lanes = Uint8Array.from(data.lanes, (lane) => (thread < 0 || lane[0] === thread) && (group < 0 || lane[1] === group));
  const kept = new Uint8Array(rows.node.length);
  for (let row = 0; row < kept.length; row++) kept[row] = lanes[rows.lane[row]] && !(running && data.waiting[rows.node[row]]);
  if (!slices) return { kept, now: rows.now };
  const now = new Float64Array(kept.length);
  for (let cell = 0; cell < cells.row.length; cell++) {
    if (cells.slice[cell] >= slices[0] && cells.slice[cell] < slices[1]) now[cells.row[cell]] += cells.weight[cell];
  }
  return { kept, now };
}

class Box {
  constructor(parent, label, now, base, expand) {
    Object.assign(this, { parent, label, now, base, expand, depth: parent ? parent.depth + 1 : 0 });
  }

  get children() {
    return (this.known ??= this.expand(this).filter((child) => child.now > 0));
  }

  get own() {
    return this.children.reduce((rest, child) => rest - child.now, this.now);
  }
}

// The selected stacks of each key, with the weights of equal nodes added up.
function stacksBy(data, { kept, now }, keyOfLane) {
  const { rows } = data, found = new Map();
  const ofLanes = data.lanes.map((lane) => {
    const key = keyOfLane(lane);
    if (!found.has(key)) found.set(key, { nodes: [], now: [], base: [] });
    return found.get(key);
  });
  for (let row = 0; row < kept.length; row++) {
    if (!kept[row] || !(now[row] || rows.base[row])) continue;
    const stacks = ofLanes[rows.lane[row]], last = stacks.nodes.length - 1;
    if (last >= 0 && stacks.nodes[last] === rows.node[row]) {
      stacks.now[last] += now[row];
      stacks.base[last] += rows.base[row];
    } else {
      stacks.nodes.push(rows.node[row]);
      stacks.now.push(now[row]);
      stacks.base.push(rows.base[row]);
    }
  }
  return found;
}

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

// Threads, then callers, then callees.
function topDown(data, selection) {
  const { label, end } = data.nodes;
  const threads = [...stacksBy(data, selection, (lane) => lane[0])];
  const callees = (stacks, node, from, to) => (box) => {
    const children = [];
    let at = from + (stacks.nodes[from] === node);
    for (let child = node + 1; at < to; child = end[child]) {
      let first = at, now = 0, base = 0;
      for (; at < to && stacks.nodes[at] < end[child]; at++) {
        now += stacks.now[at];
        base += stacks.base[at];
      }
      if (now) children.push(new Box(box, label[child], now, base, callees(stacks, child, first, at)));
    }
    return children;
  };
  const total = (side) => sum(threads.map(([, stacks]) => sum(stacks[side])));
  return new Box(null, -1, total("now"), total("base"), (root) =>
    threads
      .map(([thread, stacks]) => new Box(root, thread, sum(stacks.now), sum(stacks.base), callees(stacks, 0, 0, stacks.nodes.length)))
      .sort((a, b) => data.labels[a.label].text.localeCompare(data.labels[b.label].text, "en", { numeric: true })));
}

// Innermost frames, then their callers, heaviest first.
function bottomUp(data, selection) {
  const { label, parent } = data.nodes;
  const stacks = stacksBy(data, selection, () => 0).get(0) ?? { nodes: [], now: [], base: [] };
  const callers = (members, cursors) => (box) => {
    const byLabel = new Map();
    cursors.forEach((node, i) => {
      if (!node) return;
      let found = byLabel.get(label[node]);
      if (!found) byLabel.set(label[node], (found = { members: [], cursors: [], now: 0, base: 0 }));
      found.members.push(members[i]);
      found.cursors.push(parent[node]);
      found.now += stacks.now[members[i]];
      found.base += stacks.base[members[i]];
    });
    const boxes = [...byLabel].map(([id, found]) => new Box(box, id, found.now, found.base, callers(found.members, found.cursors)));
    return boxes.sort((a, b) => b.now - a.now);
  };
  return new Box(null, -1, sum(stacks.now), sum(stacks.base), callers([...stacks.nodes.keys()], stacks.nodes));
}

// A test for labels: the query as plain text, or else as a regular expression. Letter case never matters.
function matcher(query) {
  let pattern = null;
  try {
    pattern = new RegExp(query, "i");
  } catch {
    // Names such as `operator()(` are searched for as they are.
  }
  const plain = query.toLowerCase();
  return ({ text }) => query !== "" && (text.toLowerCase().includes(plain) || pattern?.test(text) === true);
}
