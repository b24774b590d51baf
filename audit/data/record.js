// The record as rows. A row is one event or a group of them; audit/read/rows.h has the format.
import {plain, sum} from "./format.js";

// What the events of a row have in common.
export const LEVEL = {sandbox: 1, subject: 2, alike: 3, single: 4};

export const KINDS = [
  {id: "network", label: "Network",
    types: ["http", "tcp", "packet", "git", "mcp", "package_lookup"]},
  {id: "dns", label: "DNS", types: ["dns"]},
  {id: "llm", label: "LLM calls", types: ["llm"]},
  {id: "program", label: "Programs", types: []},
  {id: "syscall", label: "System calls", types: ["syscall"]},
  {id: "file", label: "Files", types: ["file"]},
  {id: "question", label: "Questions", types: ["question", "answer"]},
  {id: "control", label: "Lifecycle", types: ["lifecycle", "reload", "secret"]},
];
const KIND_OF_TYPE = new Map(KINDS.flatMap(({id, types}) => types.map(type => [type, id])));

// Times are in milliseconds after `origin`, and `first` may be negative. `samples` are the rows of
// resource use, and `rows` all the others, by time. `sandboxes` has each id's {start, end} events.
export const record = {
  title: "", origin: 0, first: 0, last: 0, events: 0, rows: [], samples: [], sandboxes: new Map(),
};
let rowsById = new Map();

function isProgram(event) {
  if (event.type === "lifecycle") return event.event === "exec";
  return event.type === "syscall" && event.verdict !== "deny" && event.mixed !== true &&
    (event.program === true || String(event.name).startsWith("exec"));
}

// The sums are spelt out, since engines build objects of one fixed shape several times as fast.
function readPoint(written) {
  const last = written[0];
  return {
    first: last - written[1], last, count: written[2], allowed: written[4] ?? 0,
    refused: written[5] ?? 0, up: written[6] ?? 0, down: written[7] ?? 0, input: written[8] ?? 0,
    output: written[9] ?? 0, usd: written[10] ?? 0,
  };
}

function readSample([last, length, count, peak, cpu = 0, disk = 0, traffic = 0]) {
  return {first: last - length, last, count, peak, cpu, disk, traffic};
}

function readRow(written) {
  const event = written[3], isSample = event.type === "resource";
  const points = written.slice(4).map(isSample ? readSample : readPoint);
  const row = {
    id: written[0], level: written[1], host: written[2], event, points,
    time: points[0].first, last: points.at(-1).last,
    sandbox: typeof event.sandbox === "string" ? event.sandbox : "",
    kind: isProgram(event) ? "program" : KIND_OF_TYPE.get(event.type) ?? "other",
    denied: event.verdict === "deny",
    // A model call has no verdict of its own: it is on record because its request was allowed.
    permitted: event.verdict === "allow" || event.type === "llm",
    isRetried: false, count: 0, allowed: 0, refused: 0, up: 0, down: 0, input: 0, output: 0, usd: 0,
  };
  if (!isSample) for (const point of points) addSums(row, point);
  return row;
}

function addSums(row, point) {
  row.count += point.count;
  row.allowed += point.allowed;
  row.refused += point.refused;
  row.up += point.up;
  row.down += point.down;
  row.input += point.input;
  row.output += point.output;
  row.usd += point.usd;
}

function findSandboxes(rows) {
  const sandboxes = new Map();
  for (const {sandbox, event, level} of rows) {
    if (!sandbox) continue;
    if (!sandboxes.has(sandbox)) sandboxes.set(sandbox, {});
    if (event.type !== "lifecycle" || level !== LEVEL.single) continue;
    const known = sandboxes.get(sandbox);
    if (event.command && event.event !== "exec") sandboxes.set(sandbox, {start: event});
    else if (event.event === "exit" || (event.event === "end" && !known.end)) known.end = event;
  }
  return sandboxes;
}

// A process that searches $PATH tries one command at each folder in turn.
function markRetriedPrograms(rows) {
  const latest = new Map();
  for (const row of rows) {
    if (row.kind !== "program" || row.level !== LEVEL.single || !row.event.pid) continue;
    const process = `${row.sandbox} ${plain(row.event.pid)}`, before = latest.get(process);
    if (before && fileName(before) === fileName(row) &&
        plain(before.event.argv) === plain(row.event.argv)) before.isRetried = true;
    latest.set(process, row);
  }
}

const fileName = row => plain(row.event.path).split("/").at(-1);

// In `data.rows`, a bare id stands for a row that an earlier call brought.
export function loadRecord({rows, origin, first, last, events}) {
  const all = rows.map(row => (Array.isArray(row) ? readRow(row) : rowsById.get(row)))
    .sort((a, b) => a.time - b.time || a.id - b.id);
  markRetriedPrograms(all);
  rowsById = new Map(all.map(row => [row.id, row]));
  Object.assign(record, {
    origin, first, last, events,
    rows: all.filter(row => row.event.type !== "resource"),
    samples: all.filter(row => row.event.type === "resource"),
    sandboxes: findSandboxes(all),
  });
}

export function recordSpan() {
  return Math.max(record.last - record.first, 1);
}

// One of the sums, over the events that had happened by then.
export function sumUntil(rows, time, name) {
  return sum(rows, row => (row.last <= time ? row[name] : row.time > time ? 0 :
    sum(row.points, point => (point.last <= time ? point[name] : 0))));
}
