// The list of events. Its rows are made a block at a time, when the block comes near the view, so
// a list of any length scrolls as one.
import {byId, commandLine, counted, element, formatCount, formatTime, lines} from "./format.js";
import {plain, shorten} from "./format.js";
import {LEVEL, record} from "./record.js";
import {aside, headline, remark} from "./describe.js";
import {chosenSandbox, filterLink, searchTerms} from "./filters.js";

const BLOCK_ROWS = 100, GUESSED_ROW_PIXELS = 30, MARKED_MATCHES = 200;
const TEXT_FIELDS = ["prompt", "completion"], COMMAND_FIELDS = ["command", "argv"];

const list = byId("events");
const observer = new IntersectionObserver(entries => {
  for (const {isIntersecting, target} of entries) if (isIntersecting) fillBlock(target);
}, {root: list, rootMargin: "600px"});
const opened = new Set(); // Row ids, so that a row stays open when the list is drawn again.
let shownRows = [], cursor = -1, onChoose;

// The text in pieces, with what the search matched inside <mark>.
function marked(text) {
  const terms = searchTerms().map(term => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  if (!terms.length) return [text];
  const pieces = text.split(new RegExp(`(${terms.join("|")})`, "i"));
  return [...pieces.slice(0, MARKED_MATCHES * 2)
    .map((piece, i) => (i % 2 ? element("mark", "", piece) : piece)),
  pieces.slice(MARKED_MATCHES * 2).join("")];
}

function fieldValue(name, value) {
  if (name === "request_id") {
    const link = element("a", "", plain(value));
    link.href = filterLink({search: plain(value)});
    link.title = "Show every event of this request";
    return element("dd", "", link);
  }
  const text = COMMAND_FIELDS.includes(name) ? commandLine(value) : value;
  if (!TEXT_FIELDS.includes(name) || typeof text !== "string")
    return element("dd", "", ...marked(typeof text === "string" ? lines(text) : plain(text)));
  const box = element("pre", name, ...marked(lines(text)));
  box.tabIndex = 0;
  return element("dd", "text", box);
}

function groupNote(row) {
  if (row.level === LEVEL.single) return "";
  const [from, to] = [row.time, row.last].map(time => formatTime(time - record.first));
  return element("p", "note", `${counted(row.count, "event")} from ${from} to ${to}.`,
    row.level === LEVEL.alike && " These are the fields of the first.");
}

function showFields(details, row) {
  if (details.children.length > 1) return;
  const fields = Object.entries(row.event).filter(([name, value]) => name !== "v" && value !== null)
    .sort(([a], [b]) => TEXT_FIELDS.includes(b) - TEXT_FIELDS.includes(a))
    .flatMap(([name, value]) => [element("dt", "", plain(name)), fieldValue(name, value)]);
  details.append(element("div", "fields", groupNote(row), element("dl", "", ...fields)));
}

// A prompt ends with what was asked, so it opens at its end unless the search matched elsewhere.
function scrollTexts(details) {
  for (const box of details.querySelectorAll("pre")) {
    const match = box.querySelector("mark");
    if (match) box.scrollTop = match.offsetTop - box.clientHeight / 2;
    else if (box.className === "prompt") box.scrollTop = box.scrollHeight;
  }
}

function eventElement(row, index) {
  const {event} = row, several = record.sandboxes.size > 1 && !chosenSandbox();
  const line = element("summary", "",
    element("span", "time", formatTime(row.time - record.first)),
    element("span", "type", row.kind === "program" ? "program" : plain(event.type).slice(0, 9)),
    element("span", "verdict", row.denied ? "deny" : event.verdict === "allow" ? "allow" : ""),
    element("span", "subject",
      several && row.sandbox && element("span", "tag", shorten(plain(row.sandbox), 40)),
      element("span", "what", headline(row)), " ", element("span", "aside", aside(row)),
      remark(row) && element("span", "remark", remark(row))));
  const details = element("details", `kind-${row.kind}${row.denied ? " denied" : ""}`, line);
  details.open = opened.has(row.id);
  if (details.open) showFields(details, row);
  line.addEventListener("click", () => {
    showFields(details, row);
    onChoose(index);
  });
  details.addEventListener("toggle", () => {
    opened[details.open ? "add" : "delete"](row.id);
    scrollTexts(details);
  });
  details.dataset.index = index;
  return markPosition(details);
}

function markPosition(details) {
  const index = Number(details.dataset.index);
  details.classList.toggle("later", index > cursor);
  details.classList.toggle("current", index === cursor);
  return details;
}

function fillBlock(block) {
  if (!block?.isConnected || block.children.length) return;
  const first = Number(block.dataset.first);
  block.append(
    ...shownRows.slice(first, first + BLOCK_ROWS).map((row, i) => eventElement(row, first + i)));
  block.style.height = "";
}

// The blocks beside it are filled too, or they would move the row when they came into view.
function elementAt(index) {
  const number = Math.floor(index / BLOCK_ROWS);
  for (const near of [number - 1, number, number + 1]) fillBlock(list.children[near]);
  return list.children[number]?.children[index % BLOCK_ROWS];
}

export function drawEvents({selected, listed}, choose) {
  [shownRows, onChoose] = [listed, choose];
  observer.disconnect();
  list.replaceChildren();
  for (let first = 0; first < listed.length; first += BLOCK_ROWS) {
    const block = list.appendChild(element("div", "block"));
    block.dataset.first = first;
    block.style.height = `${Math.min(listed.length - first, BLOCK_ROWS) * GUESSED_ROW_PIXELS}px`;
    observer.observe(block);
  }
  const hidden = selected.length - listed.length;
  byId("note").textContent = [
    `${counted(listed.length, "row")}.`,
    hidden && `“Everything” adds ${formatCount(hidden)}, such as lookups and opened files.`,
    selected.some(row => row.level !== LEVEL.single) &&
      "Older events are summarised in groups. Counts and totals are exact, but a search sees " +
      "only what a group shows.",
  ].filter(Boolean).join(" ");
}

export function moveCursor(index) {
  cursor = index;
  list.querySelectorAll("details").forEach(markPosition);
}

// Scrolls the list alone, not the page.
export function scrollToEvent(index) {
  list.scrollTop = (elementAt(index)?.offsetTop ?? 0) - list.clientHeight * 0.4;
}

// Brings the row into the window, open and with the focus.
export function revealEvent(index) {
  const details = elementAt(index);
  showFields(details, shownRows[index]);
  details.open = true;
  list.scrollTop = details.offsetTop - list.clientHeight * 0.15;
  list.scrollIntoView({block: "nearest"});
  details.firstElementChild.focus();
}

// Whether new rows can be drawn without moving anything that the reader is looking at.
export function listIsAtRest() {
  return !list.querySelector("details[open]") &&
    list.scrollHeight - list.scrollTop - list.clientHeight < GUESSED_ROW_PIXELS;
}
