// What a reviewer reads first: the heading, the totals, and the tables beside the timeline.
import {byId, commandLine, counted, element, formatCount, formatDollars} from "./format.js";
import {formatSize, formatTime, oneLine, plain, shorten, sum} from "./format.js";
import {LEVEL, record, sumUntil} from "./record.js";
import {endOf, headline, programName, relativePath} from "./describe.js";
import {chosenSandbox, filterLink} from "./filters.js";

const TABLE_ROWS = 8, MORE_TABLE_ROWS = 500, TITLE_CHARACTERS = 160;

// The first seven are the columns of `yett log --summary`.
const TOTALS = [
  {label: "Requests", name: "allowed", format: formatCount, scope: "allowed"},
  {label: "Refused", name: "refused", format: formatCount, alarm: true, scope: "on the network"},
  {label: "Sent", name: "up", format: formatSize},
  {label: "Received", name: "down", format: formatSize},
  {label: "Tokens in", name: "input", format: formatCount},
  {label: "Tokens out", name: "output", format: formatCount},
  {label: "Cost", name: "usd", format: formatDollars},
  {label: "Files changed", name: "count", format: formatCount, kind: "file", scope: "with folders"},
];

const tableLimits = new Map(); // By the table's id, once the reader has asked for more.

function sandboxInView() {
  const ids = [...record.sandboxes.keys()];
  return chosenSandbox() || (ids.length === 1 ? ids[0] : "");
}

export function drawHeading() {
  const id = sandboxInView(), {start, end} = record.sandboxes.get(id) ?? {};
  const title =
    shorten(oneLine(start ? commandLine(start.command) : record.title), TITLE_CHARACTERS);
  const rows = record.rows.filter(row => row.sandbox === id);
  const [first, last] = chosenSandbox() && rows.length ?
    [rows[0].time, rows.reduce((latest, row) => Math.max(latest, row.last), -Infinity)] :
    [record.first, record.last];
  byId("title").textContent = title;
  document.title = `${title.slice(0, 60)} · yett`;
  byId("facts").textContent = !record.events ? "The record has no events." : [
    id ? `Sandbox ${plain(id)}` : `${record.sandboxes.size} sandboxes`,
    new Date(record.origin + first).toISOString().replace("T", " ").replace(/\..*/, " UTC"),
    formatTime(last - first),
    end && endOf(end),
  ].filter(Boolean).join(" · ");
}

export function drawTotals(selected, time) {
  byId("totals").replaceChildren(...TOTALS.map(({label, name, format, alarm, kind, scope}) => {
    const ofKind = rows => (kind ? rows.filter(row => row.kind === kind) : rows);
    const soFar = sumUntil(ofKind(selected), time, name);
    const isWhole = time === Infinity && selected.length === record.rows.length;
    const whole = isWhole ? soFar : sumUntil(ofKind(record.rows), Infinity, name);
    const context =
      element("small", "", soFar === whole ? scope ?? "in all" : `of ${format(whole)}`);
    return element("div", alarm && soFar ? "alarm" : "", element("dt", "", label),
      element("dd", "", format(soFar), context));
  }));
}

function link(className, text, filters) {
  const made = element("a", className, text);
  made.href = filterLink(filters);
  return made;
}

function groupRows(rows, keyOf) {
  const groups = new Map();
  for (const row of rows) {
    const key = keyOf(row);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(row);
  }
  return [...groups].map(([key, members]) =>
    ({key, members, count: sum(members, row => row.count)}));
}

// `cellsOf` gives the contents of an item's cells. A table with no item is hidden.
function drawTable(id, items, cellsOf) {
  const limit = tableLimits.get(id) ?? TABLE_ROWS, section = byId(id), rest = items.length - limit;
  section.hidden = !items.length;
  section.querySelector("h2 small").textContent = formatCount(items.length);
  const body = element("tbody", "", ...items.slice(0, limit).map(item =>
    element("tr", "", ...cellsOf(item).map(cell => element("td", "", ...[cell].flat())))));
  // A live page draws again each second, which would take the focus from a link.
  if (!body.isEqualNode(section.querySelector("tbody")))
    section.querySelector("tbody").replaceWith(body);
  const more = section.querySelector(".more") ?? section.appendChild(element("button", "more"));
  more.hidden = rest <= 0;
  more.textContent = `Show ${formatCount(Math.min(rest, MORE_TABLE_ROWS))} more`;
  more.onclick = () => {
    tableLimits.set(id, limit + MORE_TABLE_ROWS);
    drawTable(id, items, cellsOf);
  };
}

// `states` has the registry's word for each sandbox, on a live page.
function drawSandboxes(states) {
  const ids = [...new Set([...states.keys(), ...record.sandboxes.keys()])];
  const refused = new Map(groupRows(record.rows.filter(row => row.refused), row => row.sandbox)
    .map(({key, count}) => [key, count]));
  drawTable("sandboxes", ids.length > 1 || states.size ? ids : [], id => {
    const {start, end} = record.sandboxes.get(id) ?? {}, live = states.get(id);
    const name = link("name", plain(id), {sandbox: id === chosenSandbox() ? "" : id});
    name.setAttribute("aria-current", id === chosenSandbox());
    const command = shorten(oneLine(commandLine(start?.command ?? live?.command ?? [])), 80);
    return [[name, element("p", "note", command), live?.note && element("p", "alarm", live.note)],
      end ? endOf(end) : live?.state ?? "unknown", figure(refused.get(id), "alarm")];
  });
}

function figure(n, className, format = formatCount) {
  return n ? element("span", className, format(n)) : "–";
}

function attemptOf(row) {
  if (row.kind === "dns" && row.host) return `lookup of ${row.host}`;
  const isCall = row.kind === "syscall" && row.level >= LEVEL.alike;
  return (isCall ? "system call " : "") + headline(row).split("?")[0];
}

// A hint that begins "to permit" needs no reason before it.
function reasonAndRemedy({reason, hint}) {
  const parts = String(hint).startsWith("to permit") ? [hint] : [reason, hint];
  return parts.filter(Boolean).map(plain).join("; ");
}

// A refused push or tool call is listed once, by its request, and a name once for all its lookups.
function drawRefusals(selected) {
  const rows = selected.filter(row => row.denied && !["git", "mcp"].includes(row.event.type));
  drawTable("refusals", groupRows(rows, attemptOf), ({key, members: [{event, host}], count}) => [
    [link("name", key, {verdict: "deny", search: host || plain(event.name)}),
      element("p", "note", shorten(reasonAndRemedy(event), 260))],
    figure(count, "alarm")]);
}

function drawHosts(selected) {
  const rows = selected.filter(row => row.allowed + row.refused + row.input + row.output + row.usd);
  const hostOf = row =>
    row.host || (row.level < LEVEL.subject || row.event.mixed ? "(other hosts)" : "(no host)");
  const hosts = groupRows(rows, hostOf).map(({key, members}) => ({
    key, allowed: sum(members, row => row.allowed), refused: sum(members, row => row.refused),
    bytes: sum(members, row => row.up + row.down),
  })).sort((a, b) => b.allowed + b.refused - a.allowed - a.refused);
  drawTable("hosts", hosts, ({key, allowed, refused, bytes}) => [
    link("name host", key, {search: key.startsWith("(") ? "" : key}), figure(allowed),
    figure(refused, "alarm"), figure(bytes, "", formatSize)]);
}

function drawModels(selected) {
  const name = row => (row.level === LEVEL.single ? headline(row) : `earlier calls to ${row.host}`);
  drawTable("models", groupRows(selected.filter(row => row.kind === "llm"), name),
    ({key, members, count}) => [
      link("name", key || "(no model)", {kind: "llm", search: plain(members[0].event.model ?? "")}),
      figure(count), figure(sum(members, row => row.input + row.output)),
      figure(sum(members, row => row.usd), "", formatDollars)]);
}

function drawPrograms(selected) {
  const programs = groupRows(selected.filter(row => row.kind === "program"), programName);
  drawTable("programs", programs.sort((a, b) => b.count - a.count),
    ({key, count}) => [link("name", key, {kind: "program", search: key}), figure(count)]);
}

// A new folder is left out when something in it is listed.
function drawFiles(selected) {
  const rows = selected.filter(row => row.kind === "file");
  const place = row => `${row.sandbox} ${plain(row.event.path)}`;
  const folders = new Set(rows.map(row => place(row).replace(/\/[^/]*$/, "")));
  const listed = rows.filter(row => row.event.change !== "created" || !folders.has(place(row)));
  drawTable("files", listed, row => [
    element("span", "name", row.count === 1 ? relativePath(row) : counted(row.count, "other file")),
    shorten(plain(row.event.change), 12)]);
}

export function drawTables(selected, states) {
  drawSandboxes(states);
  for (const draw of [drawRefusals, drawHosts, drawModels, drawPrograms, drawFiles]) draw(selected);
}
