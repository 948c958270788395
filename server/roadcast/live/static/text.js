// Numbers as text, and text into the page. Nothing here or elsewhere is ever parsed as HTML.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export const fixed = (value, unit = "", digits = 0) =>
  Number.isFinite(value) ? value.toFixed(digits) + unit : "–";

export const bytes = (size) =>
  size >= 1e6 ? fixed(size / 1e6, " MB", 1) : size >= 1e3 ? fixed(size / 1e3, " KB", 1) : fixed(size, " B");

export const rate = (kbps) => (kbps >= 1e4 ? fixed(kbps / 1e3, " Mbit/s") : fixed(kbps, " kbit/s"));

export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const total = (items, key) => items.reduce((sum, item) => sum + item[key], 0);

export function median(values) {
  const sorted = values.filter(Number.isFinite).sort((a, b) => a - b);
  return sorted[sorted.length >> 1];
}

// Left alone if nothing changed, or a screen reader would say it again.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Rounded down, so that a miss never shows as 100%.
export const percent = (part, whole) => fixed(Math.floor((100 * part) / whole), "%");

export const grade = (part, whole) =>
  !whole ? "" : part >= 0.9 * whole ? "on_time" : part >= 0.5 * whole ? "late" : "dropped";

// Left alone if nothing changed, or an open list would close.
export function setOptions(select, options) {
  const listed = JSON.stringify(options);
  if (select.dataset.listed === listed) return;
  const chosen = select.value;
  select.dataset.listed = listed;
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value, false, value === chosen)));
}
