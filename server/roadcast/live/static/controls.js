// The sliders. Each follows the services, except while a person moves it.
import { sendSettings } from "./api.js";
import { $, setOptions } from "./text.js";

const HOLD_MS = 2500;
const sliders = [...document.querySelectorAll("#controls input")];
const movedAt = new Map(), sinrs = new Map();
let unsent = {}, sending = false;

function label(slider, value) {
  const unit = value === 1 ? slider.dataset.unit.replace("flows", "flow") : slider.dataset.unit;
  slider.nextElementSibling.textContent = value === null ? "varies" : `${value} ${unit}`;
}

// One request at a time, with the newest values, so that a drag ends where it was let go.
async function send(change) {
  Object.assign(unsent, change);
  if (sending) return;
  sending = true;
  while (Object.keys(unsent).length) {
    const next = unsent;
    unsent = {};
    $("#controls .problem").textContent = await sendSettings(next).then(() => "", (error) => error.message);
  }
  sending = false;
}

for (const slider of sliders) {
  slider.addEventListener("input", () => {
    movedAt.set(slider, performance.now());
    label(slider, slider.valueAsNumber);
    const whose = slider.id === "sinr_db" ? { receiver: $("#target").value || null } : {};
    send({ [slider.id]: slider.valueAsNumber, ...whose });
  });
}

export function showControls({ controls, sender, receivers }) {
  $("#controls").hidden = !controls;
  setOptions($("#target"), [["", "All receivers"], ...receivers.map((each) => [each.address, each.name])]);
  for (const { address, picture } of receivers) {
    if (Number.isFinite(picture?.sinr_db)) sinrs.set(address, picture.sinr_db);
  }
  const chosen = receivers
    .filter(({ address }) => sinrs.has(address) && [address, ""].includes($("#target").value))
    .map(({ address }) => sinrs.get(address));
  // A scenario draws a new SINR for each frame, and the slider would jump about with it.
  const steady = chosen.length && chosen.every((value) => value === chosen[0] && Number.isInteger(value));
  const now = { ...sender, sinr_db: steady ? chosen[0] : null };
  for (const slider of sliders) {
    const value = now[slider.id];
    if (value === undefined || performance.now() - movedAt.get(slider) < HOLD_MS) continue;
    if (value !== null) Object.assign(slider, { max: Math.max(slider.max, value), value });
    label(slider, value);
  }
}
