// Values as text, and text as elements. The record's text is the sandbox's, so it reaches the page
// as text nodes and in no other way.

export const byId = id => document.getElementById(id);

// Children that are false or empty are left out.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

export function button(className, label, action) {
  const made = element("button", className, label);
  made.type = "button";
  made.addEventListener("click", action);
  return made;
}

const escapeCharacter = c => `\\u{${c.codePointAt(0).toString(16)}}`;

// One line, with control characters and marks that reorder text made visible.
export function plain(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value) ?? "";
  return text.replace(/[\p{Cc}\p{Cf}]/gu, escapeCharacter);
}

// The same, but it keeps line ends and tabs.
export function lines(text) {
  return text.replaceAll("\r\n", "\n").replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, escapeCharacter);
}

// A command as a shell would take it, so that the reader sees where each word ends.
export function commandLine(words) {
  if (!Array.isArray(words)) return plain(words);
  return words.map(word => (typeof word === "string" ? word : plain(word)))
    .map(word => (/^[^\s'"]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}

export function oneLine(text) {
  return plain(text.replace(/\s*\n\s*/g, " ↵ "));
}

// Keeps both ends, since the end of a path or a URL is often what tells it from the next.
export function shorten(text, most) {
  return text.length <= most ? text : `${text.slice(0, most * 0.6)}…${text.slice(-most * 0.4)}`;
}

export function amount(value) {
  return typeof value === "number" && value > 0 ? value : 0;
}

export function sum(items, of) {
  return items.reduce((total, item) => total + of(item), 0);
}

const wholeNumbers = new Intl.NumberFormat("en", {maximumFractionDigits: 0});
export const formatCount = n => wholeNumbers.format(n);

export function counted(n, noun) {
  return `${formatCount(n)} ${noun}${n === 1 ? "" : "s"}`;
}

export function formatDollars(usd) {
  return "$" + usd.toFixed(usd > 0 && usd < 1 ? 4 : 2);
}

export function formatSize(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

export function formatTime(ms) {
  if (ms < 60000) return `${(ms / 1000).toFixed(2)} s`;
  const [hours, minutes, seconds] = [ms / 3600000, ms / 60000 % 60, ms / 1000 % 60].map(Math.floor);
  return hours ? `${hours}h ${minutes}m` : `${minutes}m ${seconds}s`;
}
