// The record's text is the sandbox's, so it reaches the page through textContent and no other way.
"use strict";

const BINS = 200;
const LISTED_EVENTS = 120;
const LISTED_HOSTS = 200;
const LONGEST_REPLAY_MS = 20000;
const SPIKE_FACTOR = 3; // A spike is a local peak this many times the mean of the busy bins.

const KINDS = [
  {id: "network", label: "Network", types: ["http", "tcp", "packet"]},
  {id: "dns", label: "DNS", types: ["dns"]},
  {id: "llm", label: "LLM calls", types: ["llm"]},
  {id: "syscall", label: "System calls", types: ["syscall"]},
  {id: "file", label: "Files", types: ["file"]},
];
const TOTALS = [
  {label: "Requests", of: row => row.allowed, format: formatCount},
  {label: "Refused", of: refusals, format: formatCount, alarm: true},
  {label: "Sent", of: row => row.up, format: formatSize},
  {label: "Received", of: row => row.down, format: formatSize},
  {label: "Tokens", of: row => row.tokens, format: formatCount},
  {label: "Cost", of: row => row.usd, format: formatDollars},
  {label: "Files changed", of: row => (row.kind === "file" ? row.count : 0), format: formatCount},
];

const byId = id => document.getElementById(id);
const record = JSON.parse(byId("data").textContent);
const span = Math.max(record.span, 1);
const rows = record.rows.map(readRow).sort((a, b) => a.time - b.time);
const state = {time: span, matching: [], cursor: -1, lanes: [], frame: 0};

// Text and numbers

function plain(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value) ?? "";
  return text.replace(/[\p{Cc}\p{Cf}]/gu, c => `\\u{${c.codePointAt(0).toString(16)}}`);
}

function amount(value) {
  return typeof value === "number" && value > 0 ? value : 0;
}

function formatCount(n) {
  return Math.round(n).toLocaleString("en");
}

function formatDollars(usd) {
  return "$" + usd.toFixed(usd > 0 && usd < 1 ? 4 : 2);
}

function formatSize(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

function formatTime(ms) {
  if (ms < 60000) return `${(ms / 1000).toFixed(span < 60000 ? 2 : 1)} s`;
  const [hours, minutes, seconds] = [ms / 3600000, ms / 60000 % 60, ms / 1000 % 60].map(Math.floor);
  return hours ? `${hours}h ${minutes}m` : `${minutes}m ${seconds}s`;
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// The record

function readRow([time, event, count, memory, allowed, , up, down, input, output, usd]) {
  const kind = KINDS.find(candidate => candidate.types.includes(event.type))?.id ?? "other";
  const denied = event.verdict === "deny";
  return {time, event, count, memory, allowed, up, down, tokens: input + output, usd, kind, denied};
}

// A refused push or tool call is counted once, by its request.
function refusals(row) {
  return row.denied && row.kind !== "other" ? row.count : 0;
}

function words(value) {
  return Array.isArray(value) ? value.map(plain).join(" ") : plain(value);
}

function headline({event}) {
  const fields = event.type === "llm" ? ["provider", "model"] :
    ["event", "action", "change", "method", "qtype", "protocol", "name", "url", "destination",
     "host", "tool", "path", "refs", "command", "argv", "cause"];
  const parts = fields.filter(field => event[field]).map(field => words(event[field]));
  return [...new Set(parts)].join(" ") || plain(event.reason);
}

function aside(row) {
  const {status, error, duration_ms: duration} = row.event;
  return [
    row.count > 1 && `×${formatCount(row.count)}`,
    error ? plain(error).slice(0, 24) : typeof status === "number" && String(status),
    row.tokens && `${formatCount(row.tokens)} tokens`,
    row.down && !row.denied && formatSize(row.down),
    amount(duration) >= 1 && `${formatCount(duration)} ms`,
  ].filter(Boolean).join(" · ");
}

function matcher() {
  const [kind, verdict, sandbox] = ["kind", "verdict", "sandbox"].map(id => byId(id).value);
  const terms = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const text = row => (row.text ??= Object.values(row.event).map(plain).join(" ").toLowerCase());
  return row => row.event.type !== "resource" && (!kind || row.kind === kind) &&
    (!verdict || row.event.verdict === verdict) && (!sandbox || row.event.sandbox === sandbox) &&
    terms.every(term => text(row).includes(term));
}

// The timeline

function binOf(time) {
  return Math.min(Math.floor(time / span * BINS), BINS - 1);
}

function binned(chosen) {
  const bins = new Array(BINS).fill(0);
  for (const row of chosen) bins[binOf(row.time)] += row.count;
  return bins;
}

// A sample speaks for the time since the one before it. Sandboxes add up.
function sampled(valueOf) {
  const sandbox = byId("sandbox").value;
  const previous = new Map(), binsBySandbox = new Map();
  for (const row of rows) {
    const id = row.event.sandbox;
    if (row.event.type !== "resource" || (sandbox && id !== sandbox)) continue;
    const before = previous.get(id) ?? rows.find(other => other.event.sandbox === id);
    if (!binsBySandbox.has(id)) binsBySandbox.set(id, new Array(BINS).fill(0));
    const bins = binsBySandbox.get(id), value = valueOf(row, before), last = binOf(row.time);
    for (let bin = Math.min(binOf(before.time) + 1, last); bin <= last; bin++)
      bins[bin] = Math.max(bins[bin], value);
    previous.set(id, row);
  }
  const all = [...binsBySandbox.values()];
  return Array.from({length: BINS}, (_, bin) => all.reduce((sum, bins) => sum + bins[bin], 0));
}

function perSecond(...fields) {
  const total = row => fields.reduce((sum, field) => sum + amount(row.event[field]), 0);
  return (row, before) => row.time > before.time ?
    Math.max(total(row) - total(before), 0) / (row.time - before.time) * 1000 : 0;
}

function spikes(bins, least) {
  const busy = bins.filter(Boolean);
  const bar = Math.max(least, SPIKE_FACTOR * busy.reduce((a, b) => a + b, 0) / busy.length);
  return [...bins.keys()].filter(i =>
    bins[i] >= bar && bins[i] > (bins[i - 1] ?? 0) && bins[i] >= (bins[i + 1] ?? 0));
}

function laneElement(label, colour, bins, leastSpike) {
  const lane = byId("lane").content.firstElementChild.cloneNode(true);
  lane.style.setProperty("--colour", `var(--${colour})`);
  lane.querySelector(".label").textContent = label;
  lane.querySelector("svg").setAttribute("viewBox", `0 0 ${BINS} 1`);
  lane.querySelector("svg").setAttribute("aria-label", `${label} over time`);
  for (const bin of spikes(bins, leastSpike)) {
    const mark = element("span", "spike", "▼");
    mark.style.left = `${(bin + 0.5) / BINS * 100}%`;
    lane.querySelector(".plot").append(mark);
  }
  return lane;
}

function barLane({id, label}) {
  const chosen = state.matching.filter(row => row.kind === id);
  const all = binned(chosen), refused = binned(chosen.filter(row => row.denied));
  // By the square root, and with a floor, so that one refusal shows beside a flood.
  const peak = Math.max(...all, 4);
  const bars = bins => bins.map((n, bin) =>
    (n ? `M${bin + 0.1} 1v${-Math.max(Math.sqrt(n / peak), 0.25)}h.8V1z` : "")).join("");
  const lane = laneElement(label, id, all, 5);
  lane.querySelector(".all").setAttribute("d", bars(all));
  lane.querySelector(".refused").setAttribute("d", bars(refused));
  return {lane, valueAt: time => formatCount(sumUntil(chosen, time, row => row.count))};
}

function curveLane(label, bins, format) {
  const peak = Math.max(...bins);
  if (!peak) return null;
  const lane = laneElement(label, "resource", bins, 0);
  lane.classList.add("curve");
  const points = bins.map((value, bin) => `L${bin + 0.5} ${1 - value / peak}`);
  lane.querySelector(".all").setAttribute("d", `M0 1${points.join("")}L${BINS} 1`);
  return {lane, valueAt: time => format(bins[binOf(time)])};
}

function drawLanes() {
  const rate = bytes => `${formatSize(bytes)}/s`;
  state.lanes = [
    ...KINDS.filter(kind => rows.some(row => row.kind === kind.id)).map(barLane),
    curveLane("CPU", sampled(perSecond("cpu_ms")), ms => `${formatCount(ms / 10)}%`),
    // A run's last sample is taken when its processes are gone.
    curveLane("Memory", sampled((row, before) => row.memory || before.memory), formatSize),
    curveLane("Disk", sampled(perSecond("io_read_bytes", "io_write_bytes")), rate),
    curveLane("Traffic", sampled(perSecond("net_up_bytes", "net_down_bytes")), rate),
  ].filter(Boolean);
  byId("lanes").replaceChildren(...state.lanes.map(({lane}) => lane));
}

// What follows the playhead

function sumUntil(chosen, time, of) {
  return chosen.reduce((sum, row) => (row.time <= time ? sum + of(row) : sum), 0);
}

function drawTotals() {
  byId("totals").replaceChildren(...TOTALS.map(({label, of, format, alarm}) => {
    const soFar = sumUntil(state.matching, state.time, of), whole = sumUntil(rows, span, of);
    const context = element("small", "", soFar === whole ? "in all" : `of ${format(whole)}`);
    const figure = element("dd", "", format(soFar), context);
    return element("div", alarm && soFar ? "alarm" : "", element("dt", "", label), figure);
  }));
}

function eventElement(row) {
  const {event} = row;
  const line = element("summary", "",
    element("span", "time", formatTime(row.time)),
    element("span", "type", plain(event.type).slice(0, 9)),
    element("span", "verdict", row.denied ? "deny" : event.verdict === "allow" ? "allow" : ""),
    element("span", "what", headline(row)),
    element("span", "aside", aside(row)));
  const fields = Object.entries(event).filter(([name]) => name !== "v").flatMap(([name, value]) =>
    [element("dt", "", plain(name)), element("dd", "", plain(value))]);
  const details = element("details", row.denied ? "denied" : "", line, element("dl", "", ...fields));
  details.style.setProperty("--colour", row.kind === "other" ? "transparent" : `var(--${row.kind})`);
  return details;
}

function drawEvents() {
  const {matching, cursor} = state, list = byId("events");
  const first = Math.max(Math.min(cursor - LISTED_EVENTS / 2, matching.length - LISTED_EVENTS), 0);
  const listed = matching.slice(first, first + LISTED_EVENTS);
  list.replaceChildren(...listed.map((row, i) => {
    row.element ??= eventElement(row);
    row.element.classList.toggle("later", first + i > cursor);
    row.element.classList.toggle("current", first + i === cursor);
    return row.element;
  }));
  list.scrollTop = (matching[cursor]?.element.offsetTop ?? 0) - list.clientHeight * 0.6;

  const notes = [`${formatCount(matching.length)} shown.`];
  if (listed.length < matching.length) notes[0] =
    `${formatCount(listed.length)} of ${formatCount(matching.length)} shown, around the playhead.`;
  if (rows.length < record.lines) notes.push(
    `The record's ${formatCount(record.lines)} lines are summarised: a row also counts those like ` +
    "it that followed. Totals are exact until you filter.");
  byId("note").textContent = notes.join(" ");
}

function seek(time, cursor) {
  state.time = Math.min(Math.max(time, 0), span);
  state.cursor = cursor ?? state.matching.findLastIndex(row => row.time <= state.time);
  byId("scrubber").value = state.time;
  byId("scrubber").setAttribute("aria-valuetext", formatTime(state.time));
  byId("clock").textContent = `${formatTime(state.time)} / ${formatTime(record.span)}`;
  byId("future").style.left = `${state.time / span * 100}%`;
  for (const {lane, valueAt} of state.lanes)
    lane.querySelector(".value").textContent = valueAt(state.time);
  drawTotals();
  drawEvents();
}

function applyFilters() {
  state.matching = rows.filter(matcher());
  byId("previous").disabled = byId("next").disabled = !state.matching.some(row => row.denied);
  drawLanes();
  seek(state.time);
}

// Controls

function pause() {
  cancelAnimationFrame(state.frame);
  state.frame = 0;
  byId("play").textContent = "Play";
}

function playOrPause() {
  if (state.frame) return pause();
  const from = state.time < span ? state.time : 0, began = performance.now();
  const speed = Math.max(span / LONGEST_REPLAY_MS, 1);
  byId("play").textContent = "Pause";
  (function advance() {
    seek(from + (performance.now() - began) * speed);
    if (state.time < span) state.frame = requestAnimationFrame(advance);
    else pause();
  })();
}

// Moves to the nearest event in that direction that passes the test, going round at either end.
function step(direction, test = () => true) {
  pause();
  const {matching} = state, count = matching.length;
  const start = direction < 0 ? Math.max(state.cursor, 0) : state.cursor;
  for (let distance = 1; distance <= count; distance++) {
    const index = (start + direction * distance + count) % count;
    if (test(matching[index])) return seek(matching[index].time, index);
  }
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

const ACTIONS = {
  play: playOrPause,
  previous: () => step(-1, row => row.denied),
  next: () => step(1, row => row.denied),
  theme: () => setTheme(document.documentElement.dataset.theme !== "dark"),
};
const KEYS = new Map([
  [" ", ACTIONS.play], ["p", ACTIONS.previous], ["n", ACTIONS.next], ["t", ACTIONS.theme],
  ["ArrowLeft", () => step(-1)], ["ArrowRight", () => step(1)], ["/", () => byId("search").focus()],
]);

function onKey(press) {
  const taken = press.key === " " ? "#search, select, button, summary" : "#search, select";
  if (press.ctrlKey || press.metaKey || press.altKey || press.target.matches?.(taken)) return;
  if (!KEYS.has(press.key)) return;
  press.preventDefault();
  KEYS.get(press.key)();
}

function onPointer(pointer) {
  if (!pointer.buttons) return;
  const box = byId("track").getBoundingClientRect();
  pause();
  seek((pointer.clientX - box.left) / box.width * span);
}

function connectControls() {
  for (const [id, action] of Object.entries(ACTIONS)) byId(id).addEventListener("click", action);
  for (const id of ["search", "kind", "verdict", "sandbox"])
    byId(id).addEventListener("input", applyFilters);
  for (const type of ["pointerdown", "pointermove"]) byId("track").addEventListener(type, onPointer);
  byId("scrubber").addEventListener("input", () => {
    pause();
    seek(Number(byId("scrubber").value));
  });
  document.addEventListener("keydown", onKey);
  const preference = matchMedia("(prefers-color-scheme: dark)");
  preference.addEventListener("change", () => setTheme(preference.matches));
  setTheme(preference.matches);
}

// What is drawn once

function drawHeading(sandboxes) {
  const life = sandboxes.length === 1 ?
    rows.map(row => row.event).filter(event => event.type === "lifecycle") : [];
  const command = life.find(event => event.command)?.command;
  const end = life.find(event => event.event === "exit");
  byId("title").textContent = words(command ?? record.title);
  document.title = `${byId("title").textContent.slice(0, 60)} · yett report`;
  byId("facts").textContent = !rows.length ? "The record has no events." : [
    sandboxes.length === 1 ? `Sandbox ${plain(sandboxes[0])}` : `${sandboxes.length} sandboxes`,
    new Date(record.start).toISOString().replace("T", " ").replace(/\..*/, " UTC"),
    formatTime(record.span),
    end && `exit status ${plain(end.status)}`,
  ].filter(Boolean).join(" · ");
}

function drawHosts() {
  const cell = (n, format, className) => element("td", n ? className : "", n ? format(n) : "–");
  const {hosts} = record.summary;
  const refusedFirst = [...hosts.filter(host => host.refused), ...hosts.filter(h => !h.refused)];
  byId("hosts").append(...refusedFirst.slice(0, LISTED_HOSTS).map(host => {
    const name = element("td", "host", host.host);
    name.title = host.host;
    return element("tr", "", name,
      cell(host.allowed, formatCount), cell(host.refused, formatCount, "alarm"),
      cell(host.bytes_up + host.bytes_down, formatSize),
      cell(host.input_tokens + host.output_tokens, formatCount));
  }));
  if (hosts.length > LISTED_HOSTS)
    byId("hosts").append(element("tr", "", element("td", "note", `${hosts.length - LISTED_HOSTS} more`)));
}

function start() {
  const sandboxes = [...new Set(rows.map(row => row.event.sandbox))]
    .filter(id => id && typeof id === "string").sort();
  for (const id of sandboxes) byId("sandbox").add(new Option(plain(id), id));
  byId("sandbox").hidden = sandboxes.length < 2;
  for (const {id, label} of [...KINDS, {id: "other", label: "Other"}])
    byId("kind").add(new Option(label, id));
  byId("scrubber").max = span;
  byId("ticks").append(...[0, 1, 2, 3, 4].map(i => element("span", "", formatTime(span * i / 4))));
  drawHeading(sandboxes);
  drawHosts();
  connectControls();
  applyFilters();
}

start();
