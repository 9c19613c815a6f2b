// @ts-check
// Text from the cluster enters the page through textContent and title alone.
"use strict";

/**
 * @typedef {{container: string, attempt: number, from: number, to: ?number, exit_code: ?number,
 *   summary: string, file: string}} Attempt
 * @typedef {{kind: string, name: string, namespace: string, uid: string, owner: ?string, summary: string,
 *   phases: {state: string, from: number, to: number}[], attempts: Attempt[], file: string}} Item
 * @typedef {{at: number, warning: boolean, reason: string, message: string, count: number,
 *   subject: string, subject_uid: string}} Note
 * @typedef {{text: string, location: string, from: number, to: ?number, met: boolean}} Wait
 * @typedef {{test: string, namespace: string, outcome: string, started: string, duration: number,
 *   failures: {message: string}[], objects: Item[], events: Note[], waits: Wait[],
 *   programs: {command: string, from: number, to: number, exit_code: ?number, file: string}[],
 *   gaps: {kind: string, from: number, to: number, cause: string}[]}} Report
 */

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {{report: Report, logs: Record<string, string>}} */
const { report, logs } = JSON.parse(byId("data").textContent ?? "");
// A margin keeps the last moment visible.
const span = Math.max(report.duration, 0.1) * 1.02;

/** @type {(parent: HTMLElement, tag: string, className?: string, text?: string) => HTMLElement} */
function add(parent, tag, className = "", text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

/** @type {(element: HTMLElement, title: string, from: number, to?: number) => HTMLElement} */
function place(element, title, from, to) {
  element.title = title;
  element.style.left = `${(100 * from) / span}%`;
  if (to !== undefined) element.style.width = `${(100 * (to - from)) / span}%`;
  return element;
}

/** @type {<T>(items: T[], key: (item: T) => ?string) => Map<?string, T[]>} */
function group(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return groups;
}

/** @type {(time: number) => string} */
const seconds = (time) => `${time.toFixed(1)} s`;

const uids = new Set(report.objects.map((item) => item.uid));
const notes = group(report.events, (note) => (uids.has(note.subject_uid) ? note.subject_uid : null));
const owned = group(report.objects, (item) => (item.kind === "Pod" && uids.has(item.owner ?? "") ? item.owner : null));

/** @type {(lane: HTMLElement, title: string, subtitle: string) => HTMLElement} */
function openDetail(lane, title, subtitle) {
  document.querySelector(".chosen")?.classList.remove("chosen");
  lane.classList.add("chosen");
  const detail = byId("detail");
  detail.replaceChildren();
  add(detail, "h2", "", title);
  add(detail, "p", "", subtitle);
  return detail;
}

/** @type {(detail: HTMLElement, events: Note[]) => void} */
function listEvents(detail, events) {
  for (const note of events.slice(-200)) {
    const repeats = note.count > 1 ? ` (×${note.count})` : "";
    add(detail, "p", note.warning ? "event warned" : "event", `${seconds(note.at)} ${note.reason}: ${note.message}${repeats}`);
  }
}

/** @type {(lane: HTMLElement, item: Item, shown?: Attempt) => void} */
function showItem(lane, item, shown = item.attempts.findLast((it) => it.exit_code) ?? item.attempts.at(-1)) {
  const detail = openDetail(lane, `${item.kind} ${item.name}`, `${item.summary} · ${item.file}`);
  for (const attempt of item.attempts) {
    const button = add(detail, "button", "", `${attempt.container} #${attempt.attempt}: ${attempt.summary}`);
    button.setAttribute("aria-pressed", String(attempt === shown));
    button.onclick = () => showItem(lane, item, attempt);
  }
  if (shown) add(detail, "pre", "", logs[shown.file] || "(it printed nothing)").id = "log";
  listEvents(detail, notes.get(item.uid) ?? []);
}

/** @type {(kind: string, name: string, keywords: string) => [HTMLElement, HTMLElement]} */
function addLane(kind, name, keywords) {
  const lane = add(byId("lanes"), "div", "lane");
  lane.dataset.keywords = `${kind} ${name} ${keywords}`.toLowerCase();
  const label = add(lane, "button", "name");
  label.title = name;
  add(label, "small", "", `${kind} `);
  label.append(name);
  return [lane, add(lane, "div", "track")];
}

/** @type {(track: HTMLElement, events: Note[]) => void} */
function markWarnings(track, events) {
  for (const note of events.filter((it) => it.warning)) {
    place(add(track, "span", "mark warning"), `${note.reason}: ${note.message}`, note.at);
  }
}

/** @type {(item: Item, isOwned: boolean) => {item: Item, lane: HTMLElement}} */
function drawItem(item, isOwned) {
  const name = item.namespace && item.namespace !== report.namespace ? `${item.namespace}/${item.name}` : item.name;
  const [lane, track] = addLane(item.kind.toLowerCase(), name, item.summary);
  lane.classList.toggle("owned", isOwned);
  lane.onclick = () => showItem(lane, item);
  for (const { state, from, to } of item.phases) {
    place(add(track, "span", `bar ${state}`), `${state} from ${seconds(from)} to ${seconds(to)}`, from, to);
  }
  for (const attempt of item.attempts) {
    const title = `${attempt.container} #${attempt.attempt}: ${attempt.summary}`;
    const button = add(track, "button", attempt.exit_code ? "attempt bad" : "attempt");
    place(button, title, attempt.from, attempt.to ?? item.phases.at(-1)?.to).onclick = (click) => {
      click.stopPropagation();
      showItem(lane, item, attempt);
    };
  }
  markWarnings(track, notes.get(item.uid) ?? []);
  return { item, lane };
}

/** @type {(wait: Wait) => void} */
function drawWait(wait) {
  const to = wait.to ?? report.duration;
  const outcome = wait.met ? "met" : wait.to === null ? "unfinished" : "not met";
  const [lane, track] = addLane("wait", wait.text, outcome);
  const summary = `${outcome} after ${seconds(to - wait.from)} · ${wait.location}`;
  place(add(track, "span", `bar wait ${wait.met ? "succeeded" : wait.to === null ? "pending" : "failed"}`), summary, wait.from, to);
  lane.onclick = () => openDetail(lane, `Waiting for ${wait.text}`, summary);
}

/** @type {() => void} */
function drawAxis() {
  add(byId("axis"), "span");
  const track = add(byId("axis"), "div", "track");
  const unit = 10 ** Math.floor(Math.log10(span / 8));
  const step = [1, 2, 5, 10].map((it) => it * unit).find((it) => span / it <= 8) ?? span;
  for (let tick = 0; tick * step < span * 0.96; tick++) {
    place(add(track, "span", "tick", `${Number((tick * step).toFixed(3))} s`), "", tick * step);
  }
}

/** @type {() => void} */
function drawHeader() {
  document.title = `${report.outcome}: ${report.test}`;
  Object.assign(byId("outcome"), { className: report.outcome, textContent: report.outcome });
  byId("test").textContent = report.test;
  const pods = report.objects.filter((item) => item.kind === "Pod").length;
  const facts = [seconds(report.duration), `${pods} pod${pods === 1 ? "" : "s"}`, `namespace ${report.namespace}`];
  byId("facts").textContent = [...facts, `${report.started.slice(0, 19).replace("T", " ")} UTC`].join(" · ");
  for (const failure of report.failures) add(byId("failures"), "pre", "", failure.message);
  for (const name of ["pending", "running", "succeeded", "failed", "terminating", "warning"]) {
    const entry = add(byId("legend"), "span");
    add(entry, "i", name);
    entry.append(name);
  }
}

drawHeader();
drawAxis();
report.waits.forEach(drawWait);
for (const gap of report.gaps) {
  const [lane, track] = addLane("gap", `${gap.kind} changes unrecorded`, gap.cause);
  place(add(track, "span", "bar gap"), gap.cause, gap.from, gap.to);
  lane.onclick = () => openDetail(lane, `${gap.kind} changes went unrecorded`, gap.cause);
}
const drawn = (owned.get(null) ?? []).flatMap((item) => [
  drawItem(item, false),
  ...(owned.get(item.uid) ?? []).map((pod) => drawItem(pod, true)),
]);
const strays = notes.get(null) ?? [];
if (strays.length > 0) {
  const [lane, track] = addLane("events", "of other objects", "");
  markWarnings(track, strays);
  const named = strays.map((note) => ({ ...note, reason: `${note.subject}: ${note.reason}` }));
  lane.onclick = () => listEvents(openDetail(lane, "Events of other objects", ""), named);
}

const culprit =
  drawn.find(({ item }) => item.attempts.some((it) => it.exit_code)) ??
  drawn.find(({ item }) => notes.get(item.uid)?.some((it) => it.warning)) ??
  drawn.find(({ item }) => item.attempts.length > 0) ??
  drawn[0];
if (culprit) showItem(culprit.lane, culprit.item);

byId("filter").oninput = () => {
  const wanted = /** @type {HTMLInputElement} */ (byId("filter")).value.toLowerCase();
  for (const lane of /** @type {Iterable<HTMLElement>} */ (byId("lanes").children)) {
    lane.hidden = !lane.dataset.keywords?.includes(wanted);
  }
};
