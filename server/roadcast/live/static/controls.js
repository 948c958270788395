// The sliders. Each shows the value in force, except while a person moves it.
import { sendSettings } from "./api.js";
import { $, element, median, plural, rate, setOptions } from "./text.js";

const HOLD_MS = 2500, RETRY_MS = 1000;
const UNITS = {
  sinr_db: (value) => `${value} dB`,
  deadline_ms: (value) => `${value} ms`,
  flows: (value) => plural(value, "flow"),
  kbps: rate,
  loss: (value) => `${Math.round(100 * value)}%`,
};
const sliders = [...document.querySelectorAll("#controls input")];
const movedAt = new Map();
// One for each setting of each service, so that a hung one holds up no other and keeps its own error.
const requests = new Map();
let receivers = [], moved = [], recentSinrs = [];

const labelOf = (id) => $(`label[for=${id}]`).textContent;
const chosen = () => receivers.filter(({ address }) => [address, ""].includes($("#target").value));

function showProblems() {
  const texts = [...requests.values()].map((request) => request.problem).filter(Boolean);
  const list = $("#controls .problem");
  if (list.textContent !== texts.join("")) list.replaceChildren(...texts.map((text) => element("p", text)));
}

// Sends the newest value until the service has it. A refusal is final; a service that is away is tried again.
async function send(id, value, address = "") {
  const key = `${id} ${address}`, request = requests.get(key) ?? {};
  requests.set(key, Object.assign(request, { id, value, address }));
  if (request.busy) return;
  request.busy = true;
  for (let sent; sent !== request.value && requests.get(key) === request; ) {
    const next = request.value;
    try {
      await sendSettings({ [id]: next, ...(address && { receiver: address }) });
      [sent, request.problem] = [next, ""];
    } catch (error) {
      const final = error.status < 500, name = receivers.find((each) => each.address === address)?.name;
      const cause = error.status ? error.message.trim() : "the page's server does not answer";
      request.problem = `${labelOf(id)} is not set${name ? ` for ${name}` : ""}: ${cause}.${final ? "" : " Still trying."}`;
      if (final) sent = next;
    }
    showProblems();
    if (sent !== next) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
  request.busy = false;
}

for (const slider of sliders) {
  slider.addEventListener("input", () => {
    movedAt.set(slider, performance.now());
    slider.nextElementSibling.textContent = UNITS[slider.id](slider.valueAsNumber);
    const addresses = slider.id === "sinr_db" ? chosen().map((each) => each.address) : [""];
    for (const address of addresses) send(slider.id, slider.valueAsNumber, address);
  });
}

$("#restore").addEventListener("click", () => {
  // `moved` is as of the last news, so it lacks what this tab has set since, or is still trying to.
  const own = [...requests.values()].filter((each) => each.busy || !each.problem).map(({ id, address }) => [id, address]);
  movedAt.clear();
  for (const [key, request] of requests) if (!request.busy) requests.delete(key);
  showProblems();
  for (const [id, address] of [...moved, ...own]) send(id, "restore", address);
});
$("#target").addEventListener("change", () => (recentSinrs = []));

export function forgetRequests() {
  requests.clear();
  showProblems();
}

// For each slider that bears on this link: its value, and whether that is only the middle of varying ones.
function inForce({ controls, sender }, recent) {
  const values = { deadline_ms: [sender.deadline_ms] };
  if (controls.channel) Object.assign(values, { kbps: [controls.channel.kbps], loss: [controls.channel.loss] });
  const sinrs = chosen().map((each) => each.sinr_db).filter(Number.isFinite);
  if (sender.link === "emulated" || sinrs.length) {
    const steady = chosen().every((each) => each.sinr_source === "constant" || each.problem) && new Set(sinrs).size === 1;
    recentSinrs = [...recentSinrs.filter(([at]) => !steady && performance.now() - at < 3000), ...sinrs.map((each) => [performance.now(), each])];
    values.sinr_db = [Math.round(median(recentSinrs.map(([, each]) => each))), !steady];
  }
  if (sender.link === "emulated") values.flows = [sender.flows ?? median(recent.map((frame) => frame.flows || NaN)), !sender.flows];
  return values;
}

export function showControls(news, recent) {
  $("#controls").hidden = !news.controls || !news.sender;
  if ($("#controls").hidden) return;
  ({ receivers, controls: { moved } } = news);
  setOptions($("#target"), [["", "All receivers"], ...receivers.map((each) => [each.address, each.name])]);
  for (const [key, { address }] of requests) {
    if (address && !receivers.some((each) => each.address === address)) requests.delete(key);
  }
  showProblems();
  $("#restore").disabled = !moved.length && !$("#controls .problem").childElementCount;
  const values = inForce(news, recent);
  $("#target").hidden = !values.sinr_db;
  for (const slider of sliders) {
    const [value, varies] = values[slider.id] ?? [];
    slider.parentNode.hidden = !values[slider.id];
    if (!values[slider.id] || performance.now() - movedAt.get(slider) < HOLD_MS) continue;
    slider.disabled = !Number.isFinite(value) && slider.id === "flows";
    if (Number.isFinite(value)) {
      Object.assign(slider, { min: Math.min(slider.min, value), max: Math.max(slider.max, value), value });
    }
    slider.nextElementSibling.textContent = Number.isFinite(value) ? `${varies ? "about " : ""}${UNITS[slider.id](value)}` : "unknown";
  }
}
