// What a row says, in words.
import {amount, commandLine, counted, formatCount, formatDollars, formatSize} from "./format.js";
import {formatTime, oneLine, plain, shorten} from "./format.js";
import {LEVEL, record} from "./record.js";

const HEADLINE_CHARACTERS = 200;
const HEADLINE_FIELDS = ["event", "action", "change", "answer", "method", "qtype", "protocol",
  "name", "url", "destination", "host", "tool", "path", "refs", "command", "cause"];
const GROUP_NOUNS = new Map([
  ["http", "request"], ["tcp", "connection"], ["packet", "packet"], ["dns", "lookup"],
  ["llm", "model call"], ["syscall", "system call"], ["file", "file"],
]);

const joined = (...parts) => parts.filter(Boolean).join(" ");
const listed = value => (Array.isArray(value) ? value.map(plain).join(" ") : plain(value));

export function relativePath(row) {
  const path = plain(row.event.path), start = record.sandboxes.get(row.sandbox)?.start;
  const prefix = start?.workspace ? `${plain(start.workspace)}/` : "";
  return path.startsWith(prefix) ? path.slice(prefix.length) : path;
}

export function programName({event}) {
  return plain(event.path ?? event.command?.[0] ?? "(other programs)");
}

export function endOf(event) {
  if (event.event === "end") return `ended: ${plain(event.reason)}`;
  const cause = event.cause && event.cause !== "exit" && `(${plain(event.cause)})`;
  return joined(`exit status ${plain(event.status)}`, cause);
}

function ruleChange({op, rule, for_ms: time, by}) {
  return joined(plain(op), rule && plain(rule), amount(time) && `for ${formatTime(time)}`,
    by && `by ${plain(by)}`);
}

const LIFECYCLE_HEADLINES = new Map(Object.entries({
  start: ({event}) => `start ${oneLine(commandLine(event.command))}`,
  exec: ({event}) => joined("exec", oneLine(commandLine(event.command)),
    event.user && `as ${plain(event.user)}`),
  exit: ({event}) => endOf(event),
  copy_in: row => `copied in ${relativePath(row)}`,
  copy_out: row => `copied out ${relativePath(row)}`,
  publish: ({event}) => `published port ${plain(event.port)} as ${plain(event.host_port)}`,
  rules_changed: ({event}) => `live rule: ${ruleChange(event)}`,
  rules_refused: ({event}) => `live rule refused: ${ruleChange(event)}`,
  rule_expired: ({event}) => `live rule expired: ${ruleChange(event)}`,
}));

function groupHeadline(row) {
  const {event} = row, noun = GROUP_NOUNS.get(event.type) ?? `${plain(event.type)} event`;
  if (row.kind === "program") return `${programName(row)}, run ${counted(row.count, "time")}`;
  const subject = event.host ?? event.name ?? event.change ?? event.event;
  if (!subject) return counted(row.count, `other ${noun}`);
  return `${counted(row.count, noun)}: ${plain(subject)}`;
}

function fullHeadline(row) {
  const {event} = row;
  if (row.level < LEVEL.alike) return groupHeadline(row);
  if (event.type === "lifecycle" && LIFECYCLE_HEADLINES.has(event.event))
    return LIFECYCLE_HEADLINES.get(event.event)(row);
  if (row.kind === "program") return oneLine(commandLine(event.argv ?? [])) || programName(row);
  if (event.type === "llm") return joined(plain(event.provider ?? ""), plain(event.model ?? ""));
  const parts = HEADLINE_FIELDS.filter(field => event[field])
    .map(field => (field === "path" ? relativePath(row) : listed(event[field])));
  return [...new Set(parts)].join(" ") || plain(event.reason);
}

export function headline(row) {
  const others = row.event.mixed === true ? ", and other events" : "";
  return shorten(fullHeadline(row), HEADLINE_CHARACTERS) + others;
}

// The short figures that follow the headline.
export function aside(row) {
  const {status, error, size, write, duration_ms: duration} = row.event;
  return [
    row.count > 1 && row.level >= LEVEL.alike && `×${formatCount(row.count)}`,
    error ? shorten(plain(error), 30) :
      row.kind !== "control" && typeof status === "number" && String(status),
    write === true && "for writing",
    row.input + row.output && `${formatCount(row.input)} in, ${formatCount(row.output)} out`,
    row.usd && formatDollars(row.usd),
    row.down && !row.denied && formatSize(row.down),
    amount(size) && formatSize(size),
    row.count === 1 && amount(duration) >= 1 && `${formatCount(duration)} ms`,
  ].filter(Boolean).join(" · ");
}

// A second line: why it was refused or failed, or how a model's prompt ended.
export function remark({event}) {
  if (typeof event.prompt === "string" && event.prompt.trim())
    return shorten(oneLine(event.prompt.trimEnd().split("\n").at(-1)), HEADLINE_CHARACTERS);
  return event.reason && event.verdict !== "allow" || event.error && event.reason ?
    shorten(plain(event.reason), HEADLINE_CHARACTERS) : "";
}
