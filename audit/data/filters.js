// The filters. The URL's fragment holds them, so Back, Forward and a copied link all apply them.
import {byId, plain} from "./format.js";
import {KINDS, record} from "./record.js";

const FILTERS = ["search", "kind", "verdict", "sandbox"];
const QUIET_TYPES = ["dns", "syscall", "http_open", "tcp_open", "secret"];

export function chosenSandbox() {
  return filtersInUrl().get("sandbox") ?? "";
}

function filtersInUrl() {
  return new URLSearchParams(location.hash.slice(1));
}

// A sandbox that the URL names is offered even before it has an event.
export function showFilters() {
  const wanted = filtersInUrl(), select = byId("sandbox");
  const offered = new Set([...select.options].map(option => option.value));
  for (const id of new Set([...record.sandboxes.keys(), chosenSandbox()].sort()))
    if (!offered.has(id)) select.add(new Option(plain(id), id));
  select.hidden = select.length < 3 && !chosenSandbox();
  for (const id of FILTERS)
    if (byId(id).value !== (wanted.get(id) ?? "")) byId(id).value = wanted.get(id) ?? "";
  byId("clear").hidden = !FILTERS.some(id => wanted.get(id));
}

function withFilters(changes) {
  const wanted = filtersInUrl();
  for (const [id, value] of Object.entries(changes)) {
    if (value) wanted.set(id, value);
    else wanted.delete(id);
  }
  return `#${wanted}`;
}

// A link that sets some filters and keeps the sandbox.
export function filterLink(changes) {
  return withFilters({search: "", kind: "", verdict: "", ...changes});
}

export function connectFilters(apply) {
  for (const {id, label} of [...KINDS, {id: "other", label: "Other"}])
    byId("kind").add(new Option(label, id));
  for (const id of FILTERS) {
    byId(id).addEventListener("input", () => {
      // Typing a search makes one step of history, not one for each letter.
      const typing = id === "search" && history.state?.typing;
      history[typing ? "replaceState" : "pushState"]({typing: id === "search"}, "",
        withFilters({[id]: byId(id).value}));
      apply();
    });
  }
  byId("clear").addEventListener("click", () => { location.hash = ""; });
  addEventListener("hashchange", apply);
  addEventListener("pageshow", showFilters);
}

function searchText(row) {
  const texts = value => (typeof value === "string" ? value : plain(value));
  row.text ??= [row.host, ...Object.values(row.event).flat().map(texts)].join(" ").toLowerCase();
  return row.text;
}

export function searchTerms() {
  return (filtersInUrl().get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
}

function isNotable(row) {
  return row.denied || (row.kind === "program" && !row.isRetried) || Boolean(row.event.error) ||
    !QUIET_TYPES.includes(row.event.type);
}

// `selected` are the rows that figures count. `listed` are those of them that the list shows: with
// no kind and no search, only the notable ones.
export function filterRows() {
  const {kind, verdict, sandbox} = Object.fromEntries(filtersInUrl()), terms = searchTerms();
  const selected = record.rows.filter(row =>
    (!kind || kind === "all" || row.kind === kind) && (!sandbox || row.sandbox === sandbox) &&
    (!verdict || (verdict === "deny" ? row.denied : row.permitted)) &&
    terms.every(term => searchText(row).includes(term)));
  return {selected, listed: kind || terms.length ? selected : selected.filter(isNotable)};
}
