// Numbers as text, and text into the page. Nothing here or elsewhere is ever parsed as HTML.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export const fixed = (value, unit = "", digits = 0) =>
  Number.isFinite(value) ? value.toFixed(digits) + unit : "–";

export const bytes = (size) => (size >= 1e6 ? fixed(size / 1e6, " MB", 1) : fixed(size / 1e3, " KB", 1));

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
