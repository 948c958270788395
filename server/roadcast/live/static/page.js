// Asks for news only once the last has been drawn, and not at all while the tab is hidden.
import { fetchNews, token } from "./api.js";
import { drawCharts, SHOWN_FRAMES } from "./charts.js";
import { showControls } from "./controls.js";
import { $, bytes, fixed, grade, percent, setOptions } from "./text.js";
import { clearTiles, rawBytes, showTiles } from "./tiles.js";

const PACE_MS = 80, RETRY_MS = 1000, QUIET_MS = 3000;
const cameras = $("#cameras select");
let frames = [], stamp = 0, stream = "", boxes = true, heardAt = -Infinity;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const once = (target, type) => new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));
const total = (key, among = frames) => among.reduce((sum, frame) => sum + frame[key], 0);

function setState(textContent, className) {
  if ($("#state").textContent !== textContent) Object.assign($("#state"), { textContent, className });
}

function figure(id, text, note, tone = "") {
  Object.assign($(`#${id} b`), { textContent: text, className: tone });
  $(`#${id} span`).textContent = frames.length ? note : "";
}

function showFigures() {
  const last = frames.at(-1), sent = frames.filter((frame) => frame.depth);
  const met = total("on_time"), pairs = met + total("late") + total("dropped");
  const latencies = frames.map((frame) => frame.median_ms).filter(Number.isFinite).sort((a, b) => a - b);
  const size = total("size_bytes", sent) / sent.length, saving = Math.round(rawBytes() / size);
  figure("on-time", percent(met, pairs), `${total("late")} late, ${total("dropped")} dropped`, grade(met, pairs));
  figure("latency", fixed(latencies[latencies.length >> 1], " ms"), `deadline ${fixed(last?.deadline_ms, " ms")}`);
  figure("depth", fixed(sent.at(-1)?.depth), `planned for ${fixed(sent.at(-1)?.group_sinr_db, " dB", 1)}`);
  figure("size", bytes(size), saving ? `${saving}× under raw` : "");
  figure("predicted", percent(total("predicted", sent), sent.length), `of the last ${sent.length}`);
  $("#reason").textContent = $("#reason").title = last?.reason ?? "";
}

function startOver() {
  [frames, stamp] = [[], 0];
  clearTiles();
}

async function show(news) {
  if (news.stream !== stream) startOver();
  ({ stamp, stream } = news);
  frames = [...frames, ...news.frames].slice(-SHOWN_FRAMES);
  if (news.frames.length) heardAt = performance.now();
  $("main").hidden = false;
  $("#cameras").hidden = news.streams.length < 2;
  setOptions(cameras, news.streams.map((name) => [name, name]));
  await showTiles(news, frames);
  showControls(news);
  showFigures();
  drawCharts(frames);
  if (news.sender) {
    const { receivers, link, policy } = news.sender;
    $("#about").textContent = `${receivers} receiver${receivers === 1 ? "" : "s"} · ${link} link · ${policy} policy`;
  }
  if (performance.now() - heardAt < QUIET_MS) setState("Live", "on_time");
  else setState(news.source.problem ? "No sender" : "Waiting for frames", "late");
}

async function signIn(refusal) {
  setState("Locked", "");
  $("main").hidden = true;
  $("#sign-in").hidden = false;
  $("#sign-in .problem").textContent = token.get() || refusal.status === 403 ? refusal.message : "";
  $("#token").focus();
  (await once($("#sign-in"), "submit")).preventDefault();
  token.set($("#token").value);
  $("#sign-in").reset();
  $("#sign-in").hidden = true;
}

while (true) {
  while (document.hidden) await once(document, "visibilitychange");
  if (boxes !== $("#boxes input").checked) {
    boxes = !boxes;
    startOver();
  }
  const paced = sleep(PACE_MS), chosen = cameras.value || stream;
  try {
    await show(await fetchNews(chosen === stream ? stamp : 0, chosen, boxes));
  } catch (error) {
    startOver();
    if (error.status === 401 || error.status === 403) await signIn(error);
    else {
      console.warn(error);
      setState("Disconnected", "dropped");
      await sleep(RETRY_MS);
    }
  }
  await paced;
}
