// The playhead and the controls, which join the parts of the page.
import {byId} from "./format.js";
import {loadRecord, record, recordSpan} from "./record.js";
import {connectFilters, filterRows, showFilters} from "./filters.js";
import {drawPlayhead, drawTimeline} from "./timeline.js";
import {drawHeading, drawTables, drawTotals} from "./overview.js";
import {drawEvents, listIsAtRest, moveCursor, revealEvent, scrollToEvent} from "./events.js";
import {followServer, liveStates} from "./live.js";

const LONGEST_REPLAY_MS = 20000;

const embedded = JSON.parse(byId("data").textContent);
// A time of Infinity keeps the playhead at the end while a live record grows.
const view = {time: Infinity, cursor: -1, selected: [], listed: [], frame: 0};

function seek(time, index) {
  view.time = time >= record.last ? Infinity : Math.max(time, record.first);
  view.cursor = index ?? view.listed.findLastIndex(row => row.time <= view.time);
  drawPlayhead(Math.min(view.time, record.last));
  drawTotals(view.selected, view.time);
  moveCursor(view.cursor);
}

function seekAndScroll(time) {
  seek(time);
  scrollToEvent(view.cursor);
}

function chooseEvent(index) {
  pause();
  seek(view.listed[index].time, index);
}

function drawFigures(rows) {
  view.selected = rows.selected;
  showFilters();
  drawHeading();
  drawTimeline(view.selected);
  drawTables(view.selected, liveStates);
}

function drawAll() {
  const rows = filterRows();
  view.listed = rows.listed;
  drawFigures(rows);
  drawEvents(rows, chooseEvent);
  seek(view.time);
  // A finished record is read from its start, and a live one at its end.
  scrollToEvent(embedded.live || view.time < Infinity ? view.cursor : 0);
  byId("previous").disabled = byId("next").disabled = !view.listed.some(row => row.denied);
  byId("latest").hidden = true;
}

function drawNewEvents() {
  const rows = filterRows();
  const isListStale = rows.listed.length !== view.listed.length ||
    rows.listed.some((row, i) => row !== view.listed[i]);
  if (isListStale && view.time === Infinity && listIsAtRest()) return drawAll();
  drawFigures(rows);
  seek(view.time, view.cursor);
  byId("latest").hidden = !isListStale;
}

function pause() {
  cancelAnimationFrame(view.frame);
  view.frame = 0;
  byId("play").textContent = "Play";
}

function playOrPause() {
  if (view.frame) return pause();
  const from = view.time < Infinity ? view.time : record.first, began = performance.now();
  const speed = Math.max(recordSpan() / LONGEST_REPLAY_MS, 1);
  byId("play").textContent = "Pause";
  (function advance() {
    seekAndScroll(from + (performance.now() - began) * speed);
    if (view.time < Infinity) view.frame = requestAnimationFrame(advance);
    else pause();
  })();
}

// Moves to the nearest row in that direction that passes the test, going round at either end.
function step(direction, test, show) {
  const count = view.listed.length;
  const start = direction < 0 ? Math.max(view.cursor, 0) : view.cursor;
  for (let distance = 1; distance <= count; distance++) {
    const index = (start + direction * distance + count) % count;
    if (!test(view.listed[index])) continue;
    chooseEvent(index);
    return show(index);
  }
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

const ACTIONS = {
  play: playOrPause,
  previous: () => step(-1, row => row.denied, revealEvent),
  next: () => step(1, row => row.denied, revealEvent),
  theme: () => setTheme(document.documentElement.dataset.theme !== "dark"),
  latest() {
    pause();
    view.time = Infinity;
    drawAll();
  },
};
const KEYS = new Map([
  [" ", ACTIONS.play], ["p", ACTIONS.previous], ["n", ACTIONS.next], ["t", ACTIONS.theme],
  ["ArrowLeft", () => step(-1, () => true, scrollToEvent)],
  ["ArrowRight", () => step(1, () => true, scrollToEvent)],
  ["/", () => byId("search").focus()],
]);

// Space plays even from a row, which Enter opens and closes.
function onKey(press) {
  const taken = press.key === " " ? "#search, select, button, pre" : "#search, select";
  if (press.ctrlKey || press.metaKey || press.altKey || press.target.matches?.(taken)) return;
  if (!KEYS.has(press.key)) return;
  press.preventDefault();
  if (press.key === " " && press.target.matches?.("summary")) press.target.blur();
  KEYS.get(press.key)();
}

function onPointer(pointer) {
  if (!pointer.buttons) return;
  const box = byId("track").getBoundingClientRect();
  pause();
  seekAndScroll(record.first + (pointer.clientX - box.left) / box.width * recordSpan());
}

function connectControls() {
  for (const [id, action] of Object.entries(ACTIONS)) byId(id).addEventListener("click", action);
  for (const type of ["pointerdown", "pointermove"])
    byId("track").addEventListener(type, onPointer);
  byId("scrubber").addEventListener("input", () => {
    pause();
    seekAndScroll(Number(byId("scrubber").value));
  });
  document.addEventListener("keydown", onKey);
  const preference = matchMedia("(prefers-color-scheme: dark)");
  preference.addEventListener("change", () => setTheme(preference.matches));
  setTheme(preference.matches);
}

record.title = embedded.title;
if (!embedded.live) loadRecord(embedded);
connectControls();
connectFilters(drawAll);
drawAll();
if (embedded.live) followServer(drawNewEvents);
