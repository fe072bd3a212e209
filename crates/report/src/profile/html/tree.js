// The trees made from a selection. A box's children are worked out only when they are needed.

class Box {
  now = 0;
  base = 0;
  size = 0;
  // The drawn weight of each of the labels that it stands for.
  labels = new Map();

  constructor(parent, label) {
    Object.assign(this, { parent, label, depth: parent ? parent.depth + 1 : 0 });
  }

  add(label, { now, base, size }, at) {
    this.now += now[at];
    this.base += base[at];
    this.size += size[at];
    if (size[at]) this.labels.set(label, (this.labels.get(label) ?? 0) + size[at]);
  }

  get children() {
    return (this.known ??= this.expand().filter((child) => child.size > 0));
  }

  get own() {
    return this.children.reduce((rest, child) => rest - child.size, this.size);
  }
}

function obtain(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

// The selected stacks of each key, in order of node, with the weights of equal nodes added up.
function stacksBy(data, selection, keyOfLane) {
  const { rows } = data, found = new Map();
  const ofLanes = data.lanes.map((lane) => obtain(found, keyOfLane(lane), () => ({ nodes: [], now: [], base: [], size: [] })));
  for (let row = 0; row < rows.node.length; row++) {
    if (!selection.kept[row] || !(selection.now[row] || selection.base[row])) continue;
    const stacks = ofLanes[rows.lane[row]], { nodes, now, base, size } = stacks;
    const at = nodes.length - (nodes.at(-1) === rows.node[row]);
    nodes[at] = rows.node[row];
    now[at] = (now[at] ?? 0) + selection.now[row];
    base[at] = (base[at] ?? 0) + selection.base[row];
    size[at] = (size[at] ?? 0) + selection.size[row];
  }
  return found;
}

// One or more nodes, each with the range of a thread's stacks that pass through it.
class Callee extends Box {
  parts = [];

  constructor(parent, label, source) {
    super(parent, label);
    this.source = source;
  }

  take(label, node, from, to) {
    const sums = { now: [0], base: [0], size: [0] }, { now, base, size } = this.source.stacks;
    for (let at = from; at < to; at++) {
      sums.now[0] += now[at];
      sums.base[0] += base[at];
      sums.size[0] += size[at];
    }
    this.add(label, sums, 0);
    this.parts.push([node, from, to]);
    return this;
  }

  expand() {
    const { data, keyOf, stacks: { nodes } } = this.source, { label, end } = data.nodes, children = new Map();
    for (const [node, from, to] of this.parts) {
      for (let child = node + 1, at = from + (nodes[from] === node); at < to; child = end[child]) {
        const first = at, key = keyOf(label[child]);
        while (at < to && nodes[at] < end[child]) at++;
        if (at > first) obtain(children, key, () => new Callee(this, key, this.source)).take(label[child], child, first, at);
      }
    }
    return [...children.values()];
  }

  // Whether any box below it matches, given each node's innermost match.
  holds(matches) {
    const { nodes, size } = this.source.stacks;
    return this.parts.some(([node, from, to]) => {
      for (let at = from; at < to; at++) if (size[at] && matches[nodes[at]] > node) return true;
      return false;
    });
  }
}

// Threads, then callers, then callees. `keyOf` gives the label under which another is shown.
function topDown(data, selection, keyOf) {
  const root = new Box(null, -1);
  const threads = [...stacksBy(data, selection, (lane) => lane[0])].map(([thread, stacks]) =>
    new Callee(root, thread, { data, keyOf, stacks }).take(thread, 0, 0, stacks.nodes.length));
  for (const side of ["now", "base", "size"]) root[side] = sum(threads.map((thread) => thread[side]));
  root.expand = () => threads.sort((a, b) => byText(data.labels[a.label].text, data.labels[b.label].text));
  return root;
}

// Some stacks, each with the node that the walk outwards has reached.
class Caller extends Box {
  members = [];
  cursors = [];

  constructor(parent, label, source) {
    super(parent, label);
    this.source = source;
  }

  take(label, member, cursor) {
    this.add(label, this.source.stacks, member);
    this.members.push(member);
    this.cursors.push(cursor);
  }

  expand() {
    const { label, parent } = this.source.data.nodes, children = new Map();
    this.cursors.forEach((node, i) => {
      if (!node) return;
      const key = this.source.keyOf(label[node]);
      obtain(children, key, () => new Caller(this, key, this.source)).take(label[node], this.members[i], parent[node]);
    });
    return [...children.values()].sort((a, b) => b.size - a.size);
  }

  holds(matches) {
    return this.cursors.some((node, i) => matches[node] && this.source.stacks.size[this.members[i]]);
  }
}

// Innermost frames, then their callers, heaviest first.
function bottomUp(data, selection, keyOf) {
  const stacks = stacksBy(data, selection, () => 0).get(0), root = new Caller(null, -1, { data, keyOf, stacks });
  stacks?.nodes.forEach((node, member) => root.take(-1, member, node));
  return root;
}

// The match after or before a box in reading order, going round. It may be anywhere in the tree.
function nextMatch(from, direction, { labels, nodes }) {
  const leadsOn = (box) => labels[box.label] || box.holds(nodes);
  const sibling = (box) => {
    const all = box.parent.children, at = all.indexOf(box);
    return direction > 0 ? all.slice(at + 1).find(leadsOn) : all.slice(0, at).findLast(leadsOn);
  };
  const forward = (box) => {
    let next = box.children.find(leadsOn);
    for (; !next && box.parent; box = box.parent) next = sibling(box);
    return next ?? box;
  };
  const backward = (box) => {
    let last = box.parent ? sibling(box) : box;
    if (!last) return box.parent;
    for (let next; (next = last.children.findLast(leadsOn)); ) last = next;
    return last;
  };
  for (let box = from, rounds = 0; rounds < 2; rounds += !box.parent) {
    box = direction > 0 ? forward(box) : backward(box);
    if (labels[box.label]) return box;
  }
  return null;
}

