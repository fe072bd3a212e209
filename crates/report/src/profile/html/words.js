// Amounts and sentences.

function time(seconds) {
  if (seconds >= 3600) return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
  if (seconds >= 60) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  const [scale, unit] = seconds >= 1 || !seconds ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${+(seconds * scale).toPrecision(3)} ${unit}`;
}

function amount(weight) {
  const { unit, subject, nanoseconds, decimals } = data.measure;
  if (nanoseconds) return time((weight * nanoseconds) / 1e9);
  if (unit === "events") return `${weight.toLocaleString("en")} ${subject}`;
  if (unit !== "bytes") return count(weight / 10 ** decimals, "sample");
  const power = Math.floor(Math.log2(weight || 1) / 10);
  return `${+(weight / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power]}`;
}

const exact = (weight) => (data.measure.unit === "bytes" && weight >= 1024 ? `${amount(weight)} (${count(weight, "byte")})` : amount(weight));
const percent = (weight, of) => `${((100 * weight) / (of || 1)).toFixed(1)}%`;
const total = () => data.total[state.base ? "base" : "now"];
const secondsAt = (slice) => (data.span[0] + ((data.span[1] - data.span[0]) * slice) / data.slices) / 1e6;
const growth = (box) => box.now / (view.root.now || 1) - box.base / (view.root.base || 1);
const labelOf = (box) => data.labels[box.label] ?? { text: view.root.size === total() ? "all" : "all shown", kind: null, tint: [220, 12] };
const withLine = ({ text, line }) => (line ? `${text} (${line[0].split("/").pop()}:${line[1]})` : text);
const textOf = (box) => (state.lines ? withLine(labelOf(box)) : labelOf(box).text);

function share(weight) {
  const ofAll = `${percent(weight, total())} of all`;
  return view.root.size === total() ? ofAll : `${percent(weight, view.root.size)} of what is shown, ${ofAll}`;
}

// Where a native frame's time is in its source, the heaviest line first.
function linesOf(box) {
  const lines = [...box.labels].filter(([label]) => data.labels[label]?.line).sort((a, b) => b[1] - a[1]);
  if (box.labels.size === 1) return lines.map(([label]) => data.labels[label].line.join(":"))[0];
  const each = ([label, weight]) => `${data.labels[label].line.join(":").split("/").pop()} (${percent(weight, box.size)})`;
  return lines.slice(0, 4).map(each).join(", ") + (lines.length > 4 ? ", …" : "");
}

function factsOf(box) {
  const { kind, origin } = labelOf(box), parts = [`${share(box.size)}, ${exact(box.size)}`];
  if (!state.inverted && kind !== null) parts.push(`self ${percent(box.own, view.root.size)}, ${exact(box.own)}`);
  if (data.base) {
    const [side, where] = state.base ? ["now", "now"] : ["base", "in the base"], points = 100 * growth(box);
    parts.push(box[side] ? `${where} ${percent(box[side], view.root[side])}, ${exact(box[side])}` : state.base ? "gone" : "new");
    if (box.parent) parts.push(`${points >= 0 ? "+" : ""}${points.toFixed(1)} points since the base`);
  }
  if (box.parent) parts.push(linesOf(box), origin ?? data.kinds[kind]?.[0] ?? "thread");
  return parts.filter(Boolean).join("  ·  ");
}

// What the view holds, and each filter that narrows it.
function shown() {
  const { thread, group, running, slices } = state, { hidden, isBaseWhole } = view.selection;
  const [from, to] = slices?.map((slice) => +secondsAt(slice).toFixed(3)) ?? [];
  const filters = [
    thread >= 0 && `thread ${data.labels[thread].text}`,
    group >= 0 && data.groups[group],
    slices && !(state.base && isBaseWhole) && `${time(from)} to ${time(to)}`,
    running && "without waiting",
    hidden && `without ${count(hidden, "idle thread")}`,
  ].filter(Boolean);
  const whose = state.base ? "the base's " : "", { size } = view.root;
  return [
    filters.length ? `Showing ${amount(size)} of ${whose}${amount(total())}: ${filters.join(", ")}.` : `Showing all of ${whose}${amount(size)}.`,
    slices && data.thinned && `It is estimated from a share of the samples; report --from ${from} --to ${to} is exact.`,
    slices && data.base && (isBaseWhole ? "The base has no such time, so all of it is compared." : "The same time of the base is compared."),
  ].filter(Boolean).join(" ");
}

