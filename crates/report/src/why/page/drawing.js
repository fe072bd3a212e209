// A wait-for graph: rows of boxes with the culprits at the bottom, and arrows drawn once the boxes have their places.

const TAGS = { culprit: "culprit", cycle: "in the cycle", suspect: "not read" };

function shape(tag, attributes, ...children) {
  const made = fill(document.createElementNS("http://www.w3.org/2000/svg", tag), children);
  for (const name in attributes) made.setAttribute(name, attributes[name]);
  return made;
}

function drawing({ boxes, arrows }) {
  const controls = boxes.map(({ title, what, place, mark, isPrimeSuspect, members }) => {
    const tag = TAGS[mark] && element("span", { className: "tag" }, TAGS[mark], mark === "cycle" && isPrimeSuspect && ": likeliest cause");
    const control = element("button", { className: `box ${mark}` },
      tag, element("b", {}, title), what && element("span", { className: "what" }, what), place && element("code", {}, place));
    return choosable(control, { title, members });
  });
  // A box stands in the order of those that it waits for, so that arrows do not cross.
  const order = [], target = (box) => order.indexOf(arrows.find(([from, to]) => from === box && boxes[to].row < boxes[box].row)?.[1]);
  const rows = [...new Set(boxes.map(({ row }) => row))].sort((a, b) => a - b).map((row) => {
    const inRow = [...boxes.keys()].filter((box) => boxes[box].row === row).sort((a, b) => target(a) - target(b));
    order.push(...inRow);
    return element("div", {}, inRow.map((box) => controls[box]));
  });
  const goesDown = ([from, to]) => boxes[from].row === boxes[to].row + 1, lines = shape("svg", { "aria-hidden": true });
  const whole = element("div", { className: `drawing ${arrows.every(goesDown) ? "" : "loops"}` }, rows.reverse(), lines);

  const arrow = ([from, to, via, isInferred]) => {
    const [a, b] = [from, to].map((box) => {
      const { offsetLeft: left, offsetTop: top, offsetWidth: width, offsetHeight: height } = controls[box];
      return { x: left + width / 2, y: top + height / 2, top, bottom: top + height, left, right: left + width, width };
    });
    let path, head, label;
    if (goesDown([from, to])) {
      const x = b.x + Math.max(-b.width / 8, Math.min(b.width / 2 - 12, (a.x - b.x) / 5)), middle = (a.bottom + b.top) / 2;
      path = `M${a.x} ${a.bottom}C${a.x} ${middle + 6} ${x} ${middle - 8} ${x} ${b.top - 7}`;
      head = `${x},${b.top} ${x - 5},${b.top - 8} ${x + 5},${b.top - 8}`;
      label = { x: a.x + (a.x < x - 1 ? -8 : 8), y: a.bottom + 15, "text-anchor": a.x < x - 1 ? "end" : "start" };
    } else {
      // It goes round the boxes between: back up on the right, and further down on the left.
      const [low, high] = [boxes[from].row, boxes[to].row].sort((x, y) => x - y), side = boxes[from].row > boxes[to].row ? -1 : 1;
      const between = controls.filter((_, box) => boxes[box].row >= low && boxes[box].row <= high);
      const edges = between.map((box) => (side > 0 ? box.offsetLeft + box.offsetWidth : -box.offsetLeft));
      const out = side * (Math.max(...edges) + 26), apart = low === high ? 9 : 0, bend = 8 * side;
      const [start, end, leaves, meets] = [a.y + apart, b.y - apart, side > 0 ? a.right : a.left, side > 0 ? b.right : b.left];
      path = `M${leaves} ${start}H${out - bend}q${bend} 0 ${bend} ${-bend}V${end + bend}q0 ${-bend} ${-bend} ${-bend}H${meets + bend}`;
      head = `${meets},${end} ${meets + bend},${end - 5} ${meets + bend},${end + 5}`;
      label = { x: out, y: apart ? start + 14 : (start + end) / 2 + 4, "text-anchor": "middle" };
    }
    const classes = ["arrow", isInferred && "inferred", boxes[from].mark === "cycle" && "cycle"].filter(Boolean).join(" ");
    const made = shape("g", { class: classes },
      shape("path", { class: "shaft", d: path }), shape("polygon", { points: head }), shape("text", label, isInferred && goesDown([from, to]) ? `${via} (inferred)` : via));
    made.onclick = () => controls[from].click();
    return made;
  };
  new ResizeObserver(() => fill(lines, arrows.map(arrow))).observe(whole);
  return element("div", { className: "scrolls" }, whole);
}

