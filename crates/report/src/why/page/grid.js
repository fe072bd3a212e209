// A job's ranks by host, coloured by what each does.

// Hues and saturations, for the commonest state first. Red is kept for the culprit.
const TINTS = [[210, 70], [38, 90], [145, 48], [275, 58], [180, 55], [320, 55], [75, 55], [220, 8]];
// Each rank's cell, by its actor.
const cells = new Map();

function grid({ states, hosts }) {
  const ranks = hosts.flatMap(([host, own]) => own.map(([rank, state, actor, mark]) => ({ host, rank, state, actor, mark })));
  const size = ranks.length <= 256 && hosts.length <= 48 ? "" : ranks.length <= 2048 ? "dense" : "denser";
  const isShared = 2 * hosts.length <= ranks.length, isNamed = !size || (size === "dense" && isShared && hosts.length <= 128);
  const stateOf = (state) => states[state] ?? "not read", classOf = (state) => (state < 0 ? "state unread" : `state state-${state}`);
  let at = 0;
  const cell = () => {
    const { rank, state, actor, mark } = ranks[at], made = document.createElement("b");
    [made.className, made.index] = [classOf(state) + (mark ? " marked" : ""), at];
    if (!size) made.textContent = rank;
    if (actor !== null) cells.set(actor, made);
    return (ranks[at++].cell = made);
  };
  const whole = element("div", { className: `grid ${size} ${isNamed ? "named" : ""} ${isShared ? "shared" : ""}`, tabIndex: 0, ariaLabel: "Ranks; the arrow keys move between them" },
    hosts.map(([host, own]) => element("div", { className: "host" }, isNamed && element("span", { title: host }, host), own.map(cell))));

  const absent = subjects.push({
    title: "Not read",
    body: () => element("p", {}, "Nothing was read of this rank: it has exited, or runs on a host or under a launcher that was not asked or did not answer."),
  }) - 1;
  let current = Math.max(0, ranks.findIndex(({ mark }) => mark));
  const go = (index, replaces) => {
    current = Math.max(0, Math.min(ranks.length - 1, index));
    const { actor, cell: control } = ranks[current];
    subjects[absent].control = control;
    choose(actor === null ? { subject: absent } : { actor }, replaces);
    control.scrollIntoView({ block: "nearest" });
  };
  // The first cell of the next line that reaches as far right as this one's middle.
  const vertical = (direction) => {
    const box = (index) => ranks[index].cell.getBoundingClientRect(), from = box(current);
    let index = current;
    while (ranks[index + direction] && box(index).top === from.top) index += direction;
    const { top } = box(index), distance = (other) => Math.abs(box(other).left - from.left);
    while (ranks[index + direction] && box(index + direction).top === top && distance(index + direction) < distance(index)) index += direction;
    return index;
  };
  whole.onclick = ({ target }) => target.index !== undefined && go(target.index);
  whole.onpointerover = ({ target }) => {
    const { rank, host, state, mark } = ranks[target.index] ?? {};
    if (host) target.title = `rank ${rank}${state < 0 ? "" : `, ${host}`}: ${stateOf(state)}${mark ? ` (${mark})` : ""}`;
  };
  whole.onkeydown = (event) => {
    const moves = { ArrowLeft: () => current - 1, ArrowRight: () => current + 1, ArrowUp: () => vertical(-1), ArrowDown: () => vertical(1), Enter: () => current };
    if (!Object.hasOwn(moves, event.key) || event.altKey) return;
    event.preventDefault();
    go(moves[event.key](), event.key !== "Enter" && document.body.classList.contains("chosen"));
  };

  const key = (className, title, some) => {
    const members = some.map(({ actor }) => actor).filter((actor) => actor !== null);
    const control = link(null, element("i", { className: `swatch ${className}` }), title, " ", element("b", {}, some.length.toLocaleString("en")));
    return some.length && choosable(control, members.length ? { title: `${title}: ${count(some.length, "rank")}`, members } : subjects[absent]);
  };
  const legend = element("div", { className: "legend" },
    [...states.keys(), -1].map((state) => key(classOf(state), stateOf(state), ranks.filter((rank) => rank.state === state))),
    ["culprit", "straggler"].map((mark) => key("state marked", mark, ranks.filter((rank) => rank.mark === mark))));
  return [legend, whole];
}

document.head.append(element("style", {}, TINTS.map(([hue, saturation], i) => `.state-${i} { --hue: ${hue}; --saturation: ${saturation}%; }`)));

