// The sections, and the start.

const paragraphs = (text) => text.split("\n").map((line) => line.trim() && element("p", {}, styled(line)));
const row = (left, right, subject) => choosable(element("button", { className: "row" }, element("span", {}, left), element("span", {}, right)), subject);

function section(id, ...children) {
  $(id).hidden = !children.flat(Infinity).some(Boolean);
  fill($(id), $(id).firstElementChild, children);
}

// The first few items, and a button for more. All are made, so that an address can name any.
function fewAtFirst(items, few) {
  const rest = items.slice(few), more = link(() => {
    more.before(...rest.splice(0, 100));
    [more.hidden, more.textContent] = [!rest.length, `Show ${Math.min(100, rest.length)} more of ${rest.length}`];
  }, rest.length > 100 ? `Show 100 more of ${rest.length}` : `Show ${rest.length} more`);
  more.classList.add("more");
  return [items.slice(0, few), rest.length && more];
}

function waits() {
  const isFirstTold = data.verdict !== "Slow";
  const findings = data.findings.map(({ headline, explanation, drawing: graph }, index) =>
    element("div", {}, (index || !isFirstTold) && [element("h3", {}, index ? `Also: ${headline}` : `At the last look, ${headline}`), paragraphs(explanation)], drawing(graph)));
  fill($("explanation"), isFirstTold && paragraphs(data.findings[0]?.explanation ?? ""));
  const rest = data.moreFindings && element("p", { className: "faint" }, `${count(data.moreFindings, "more finding")}, which why --all lists.`);
  section("waits", fewAtFirst(findings, 3), rest);
}

function group({ name, facts, ended, rows, unseen }) {
  return element("div", {},
    element("h3", {}, name, element("span", { className: "faint" }, facts, ended && `${facts && "; "}ended last: ${ended}`)),
    rows.map(({ title, what, isPending, members }) =>
      row(title, element("span", { className: isPending ? "caution" : "" }, what), { title: `${title}: ${what}`, members })),
    unseen && element("p", { className: "faint" }, `No record of ${count(unseen, "other member")} was read.`));
}

function bottleneck({ kind, share, percent, sentence, evidence, lines, stacks }) {
  const bar = element("i", { className: "bar", style: `width: ${100 * Math.min(1, share)}%` });
  const body = () => [
    element("p", {}, sentence),
    terms([["Blame", evidence], ...lines]),
    stacks.map(([title, text]) => stack(title, text) || element("h3", {}, title)),
  ];
  return row([element("b", {}, percent), ` ${kind}`, bar], sentence, { title: `${kind}: ${percent} of the job's time`, body });
}

function fillPage() {
  document.body.classList.add(data.verdict.toLowerCase());
  [$("verdict").textContent, $("summary").textContent] = [data.verdict, data.summary];
  const taken = new Date(data.takenAt), time = data.takenAt && !isNaN(taken) && `${taken.toISOString().slice(0, 19).replace("T", " ")} UTC`;
  $("facts").textContent = [...data.facts, time].filter(Boolean).join("  ·  ");
  waits();
  section("ranks", data.jobs.map((job, index) => [data.jobs.length > 1 && element("h3", {}, `Job ${index + 1}`), grid(job)]));
  section("groups", fewAtFirst(data.groups.map(group), 6));
  const firstBottleneck = subjects.length;
  if (data.slow) {
    const { bottlenecks, notes } = data.slow, none = !bottlenecks.length && element("p", {}, "None stands out from the noise.");
    section("slow", bottlenecks.map(bottleneck), none, notes.map((note) => element("p", { className: "faint" }, note)));
    // They are what the verdict of a job that moves rests on.
    $("waits").before($("slow"));
  }
  section("unread", data.unread.length ? terms(data.unread) : element("p", { className: "faint" }, "All that was asked for was read."));
  const firstThreads = subjects.length;
  const threads = data.threads.map(({ count: number, what, place, members }) => {
    const title = count(number, "thread"), some = members.length < number ? `, of which the page holds ${members.length}` : "";
    return row(title, [what, place && element("code", {}, place)], { title: title + some, members });
  });
  section("threads", fewAtFirst(threads, 8));
  $("text").append(element("pre", {}, styled(data.text)));
  data.opening = data.slow?.bottlenecks.length ? firstBottleneck : data.findings.length ? 0 : firstThreads;
}

const KEYS = {
  n: () => stepMember(1),
  N: () => stepMember(-1),
  f: () => (cast.next[chosen.actor] ?? null) !== null && choose({ actor: cast.next[chosen.actor] }),
  Escape: () => choose({}),
  d: followTheme(() => {}),
  "?": () => $("keys").showModal(),
};

const ready = unpacked().then((bytes) => {
  [data, cast] = JSON.parse(new TextDecoder().decode(bytes));
  fillPage();
  showAddress();
  address.follow(showAddress);
  [$("theme").onclick, $("help").onclick] = [KEYS.d, KEYS["?"]];
  listenForKeys(KEYS);
});
