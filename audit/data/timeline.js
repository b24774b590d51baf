// The lanes of the timeline: bars for each kind of event, and curves for the use of resources.
import {byId, element, formatCount, formatSize, formatTime, sum} from "./format.js";
import {KINDS, record, recordSpan, sumUntil} from "./record.js";
import {chosenSandbox} from "./filters.js";

const BINS = 200;
const SPIKE_FACTOR = 3; // A spike is a local peak this many times the mean of the busy bins.
const LEAST_SPIKE_EVENTS = 5;

let lanes = [];

const placeOf = time => (time - record.first) / recordSpan() * BINS;
const binAt = place => Math.max(Math.min(Math.floor(place), BINS - 1), 0);
const binOf = time => binAt(placeOf(time));

// A point's events are spread evenly over the time that it covers.
function binEvents(rows) {
  const bins = new Float64Array(BINS);
  for (const row of rows) {
    for (const point of row.points) {
      const from = placeOf(point.first), to = placeOf(point.last);
      const first = binAt(from), last = binAt(to);
      if (first === last) bins[first] += point.count;
      else for (let bin = first; bin <= last; bin++)
        bins[bin] += point.count * (Math.min(to, bin + 1) - Math.max(from, bin)) / (to - from);
    }
  }
  return [...bins];
}

// A sample covers the time since the one before it. Sandboxes add up.
function binSamples(valueOf) {
  const total = new Array(BINS).fill(0), sandbox = chosenSandbox();
  for (const row of record.samples.filter(one => !sandbox || one.sandbox === sandbox)) {
    const bins = new Map();
    for (const point of row.points) {
      const last = binOf(point.last);
      for (let bin = Math.min(binOf(point.first) + 1, last); bin <= last; bin++)
        bins.set(bin, Math.max(bins.get(bin) ?? 0, valueOf(point)));
    }
    for (const [bin, value] of bins) total[bin] += value;
  }
  return total;
}

function perSecond(name) {
  return point => (point.last > point.first ? point[name] / (point.last - point.first) * 1000 : 0);
}

function spikes(bins, least) {
  const busy = bins.filter(Boolean);
  const bar = Math.max(least, SPIKE_FACTOR * sum(busy, n => n) / busy.length);
  return [...bins.keys()].filter(i =>
    bins[i] >= bar && bins[i] > (bins[i - 1] ?? 0) && bins[i] >= (bins[i + 1] ?? 0));
}

function laneElement(label, colour, bins, leastSpike) {
  const lane = byId("lane").content.firstElementChild.cloneNode(true);
  lane.classList.add(`kind-${colour}`);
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

function barLane({id, label}, selected) {
  const rows = selected.filter(row => row.kind === id);
  if (!rows.length) return null;
  const all = binEvents(rows), refused = binEvents(rows.filter(row => row.denied));
  // By the square root, and with a floor, so that one refusal shows beside a flood.
  const peak = Math.max(...all, 4);
  const bars = bins => bins.map((n, bin) =>
    (n ? `M${bin + 0.1} 1v${-Math.max(Math.sqrt(n / peak), 0.25)}h.8V1z` : "")).join("");
  const lane = laneElement(label, id, all, LEAST_SPIKE_EVENTS);
  lane.querySelector(".all").setAttribute("d", bars(all));
  lane.querySelector(".refused").setAttribute("d", bars(refused));
  return {lane, valueAt: time => formatCount(sumUntil(rows, time, "count"))};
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

export function drawTimeline(selected) {
  const rate = bytes => `${formatSize(bytes)}/s`;
  lanes = [
    ...KINDS.map(kind => barLane(kind, selected)),
    curveLane("CPU", binSamples(perSecond("cpu")), ms => `${formatCount(ms / 10)}%`),
    curveLane("Memory", binSamples(point => point.peak), formatSize),
    curveLane("Disk", binSamples(perSecond("disk")), rate),
    curveLane("Traffic", binSamples(perSecond("traffic")), rate),
  ].filter(Boolean);
  byId("lanes").replaceChildren(...lanes.map(({lane}) => lane));
  byId("ticks").replaceChildren(
    ...[0, 1, 2].map(i => element("span", "", formatTime(recordSpan() * i / 2))));
  Object.assign(byId("scrubber"), {min: record.first, max: record.last});
}

export function drawPlayhead(time) {
  const elapsed = formatTime(time - record.first);
  byId("scrubber").value = time;
  byId("scrubber").setAttribute("aria-valuetext", elapsed);
  byId("clock").textContent = `${elapsed} / ${formatTime(record.last - record.first)}`;
  byId("future").style.left = `${100 - (record.last - time) / recordSpan() * 100}%`;
  for (const {lane, valueAt} of lanes) lane.querySelector(".value").textContent = valueAt(time);
}
