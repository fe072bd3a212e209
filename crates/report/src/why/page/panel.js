// The panel, which shows the stack and the evidence of whatever was chosen.

const MOST_BUTTONS = 100;
// The terminal's styles, by their codes.
const STYLES = { 1: "strong", 2: "faint", 31: "alarm", 32: "calm", 33: "caution", 36: "python" };
// All that can be chosen: each has a title, its element, and either `members`, which are actors, or a `body`.
const subjects = [];
let data, cast, chosen = {};

const field = (name, actor) => cast.texts[cast[name][actor]];
const link = (onclick, ...children) => element("button", { className: "link", onclick }, children);

function styled(text) {
  let classes = [];
  return text.split(/\x1b\[(\d*)m/).map((part, i) => {
    if (i % 2 === 0) return part && element("span", { className: classes.join(" ") }, part);
    classes = +part ? [...classes, STYLES[part]] : [];
    return null;
  });
}

const frames = (text) => text.split("\n").map((line) => line && element("div", {}, styled(line.slice(2))));
const stack = (title, text) => text && [element("h3", {}, title), element("pre", {}, frames(text))];
const terms = (pairs) => element("dl", {}, pairs.map(([term, text]) => text && [element("dt", {}, term), element("dd", {}, text)]));

// Makes an element show a subject when it is clicked.
function choosable(control, subject) {
  const index = subjects.push({ ...subject, control }) - 1;
  control.onclick = () => choose({ subject: index });
  return control;
}

// Buttons for some of the actors, among them the one that is shown.
function buttons(actors, current, text, onclick) {
  const start = Math.max(0, actors.indexOf(current)), first = start - (start % MOST_BUTTONS), last = first + MOST_BUTTONS;
  const button = (actor, label) => element("button", { ariaPressed: actor === current, onclick: () => onclick(actor) }, label);
  return element("div", { className: "members" },
    first > 0 && button(actors[first - 1], `${first} before`),
    actors.slice(first, last).map((actor) => button(actor, text(actor))),
    last < actors.length && button(actors[last], `${actors.length - last} more`));
}

function actorsPart(actor) {
  const next = cast.next[actor], process = cast.process[actor];
  const evidence = field("evidence", actor).split("\n").filter(Boolean).map((line) => line.split("\t"));
  const siblings = process === null ? [] : cast.process.flatMap((other, id) => (other === process ? [id] : []));
  return [
    element("h2", {}, field("name", actor), element("span", { className: "key" }, field("identity", actor))),
    terms([["Now", field("what", actor)], ["Waits for", next !== null && link(() => choose({ actor: next }), field("name", next))], ...evidence]),
    stack("Stack, innermost first", field("stack", actor)),
    stack("Where it called the operation", field("call", actor)),
    !field("stack", actor) && !field("call", actor) && element("p", { className: "faint" }, "No stack of it was read."),
    siblings.length > 1 && [
      element("h3", {}, "In the same process"),
      buttons(siblings, actor, (id) => `${field("name", id)}: ${field("what", id)}`, (id) => choose({ actor: id })),
    ],
  ];
}

// `choice` has a subject's place, an actor's number, or both. Without either, the page's first subject is shown.
function show(choice) {
  const isChosen = choice.subject !== undefined || choice.actor !== undefined, index = isChosen ? choice.subject : data.opening;
  const subject = subjects[index], { members = [] } = subject ?? {}, actor = choice.actor ?? members[0];
  const hadFocus = $("panel").contains(document.activeElement);
  chosen = { subject: index, actor };
  document.body.classList.toggle("chosen", isChosen);
  for (const control of document.querySelectorAll("[aria-current]")) control.removeAttribute("aria-current");
  for (const control of [subject?.control, cells.get(actor)]) control?.setAttribute("aria-current", "true");
  fill($("panel"),
    element("button", { id: "close", onclick: () => choose({}) }, "Close"),
    (members.length > 1 || subject?.body) && element("h2", {}, subject.title),
    subject?.body?.(),
    members.length > 1 && buttons(members, actor, (id) => field("name", id), (id) => choose({ subject: index, actor: id })),
    actor !== undefined && actorsPart(actor),
    !subject && actor === undefined && element("p", { className: "faint" }, "There is no stack to show."));
  $("panel").scrollTop = 0;
  if (hadFocus) $("panel").focus({ preventScroll: true });
}

function choose(choice, replaces) {
  show(choice);
  address.write(choice, replaces);
}

function showAddress() {
  const fields = address.read(), limits = { subject: subjects.length, actor: cast.name.length };
  const isValid = (name) => /^\d+$/.test(fields.get(name)) && fields.get(name) < limits[name];
  show(Object.fromEntries(Object.keys(limits).filter(isValid).map((name) => [name, +fields.get(name)])));
}

function stepMember(direction) {
  const members = subjects[chosen.subject]?.members;
  if (members?.length) choose({ subject: chosen.subject, actor: members.at((members.indexOf(chosen.actor) + direction) % members.length) });
}

