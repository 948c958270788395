// Asks for news only once the last has been drawn, and not at all while the tab is hidden.
import { fetchNews, token } from "./api.js";
import { drawCharts, SHOWN_FRAMES } from "./charts.js";
import { forgetRequests, showControls } from "./controls.js";
import { showFigures } from "./figures.js";
import { disconnected, health } from "./health.js";
import { $, plural, sentence, setOptions, setText } from "./text.js";
import { clearTiles, showTiles } from "./tiles.js";

// Faster than ten frames a second, and slow enough to leave the processor to the services.
const PACE_MS = 80;
const RETRY_MS = 1000;
const cameras = $("#cameras select");
let frames = [], sequence = 0, stream = "", boxes = true;

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const once = (target, type) => new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));

function showState({ label, cause = "", tone = "", outage = false }) {
  setText($("#state"), label);
  setText($("#cause"), sentence(cause));
  $("#state").className = $("#cause").className = tone;
  $("main").classList.toggle("outage", outage);
}

function startOver() {
  [frames, sequence] = [[], 0];
  clearTiles();
}

async function show(news, asked) {
  if (news.stream !== stream) startOver();
  ({ sequence, stream } = news);
  const now = performance.now(), isRecent = (frame) => now - frame.at < 1000 * news.window_s;
  frames = [...frames, ...news.frames.map((frame) => ({ ...frame, at: now - 1000 * frame.ago_s }))];
  frames = frames.filter((frame, index) => isRecent(frame) || index >= frames.length - SHOWN_FRAMES);
  const state = health(news, frames.filter(isRecent), now - (frames.at(-1)?.at ?? -Infinity));
  const recent = state.outage ? [] : frames.filter(isRecent);

  $("main").hidden = false;
  $("main").classList.toggle("only-nearby", Boolean(news.nearby && !news.sender));
  $("#sign-out").hidden = !token.get();
  $("#cameras").hidden = news.streams.length < 2;
  setOptions(cameras, news.streams.map((name) => [name, name]));
  if (stream !== asked) cameras.value = stream;
  const { receivers, link, policy } = news.sender ?? {};
  setText($("#about"), news.sender ? `${plural(receivers, "receiver")} · ${news.controls?.channel ? "lossy" : link} link · ${policy} policy` : "");
  await showTiles(news, recent);
  showState(state);
  showControls(news, recent);
  showFigures(news, recent);
  drawCharts(frames.slice(-SHOWN_FRAMES));
}

async function signIn(refusal) {
  showState({ label: "Locked" });
  forgetRequests();
  $("main").hidden = $("#sign-out").hidden = true;
  $("#sign-in").hidden = false;
  $("#sign-in .problem").textContent = token.get() || refusal.status === 403 ? refusal.message : "";
  $("#token").focus();
  (await once($("#sign-in"), "submit")).preventDefault();
  token.set($("#token").value);
  $("#sign-in").reset();
  $("#sign-in").hidden = true;
}

$("#sign-out").addEventListener("click", () => {
  token.drop();
  location.reload();
});

while (true) {
  while (document.hidden) await once(document, "visibilitychange");
  if (boxes !== $("#boxes input").checked) {
    boxes = !boxes;
    startOver();
  }
  const paced = sleep(PACE_MS), chosen = cameras.value || stream;
  try {
    await show(await fetchNews(chosen === stream ? sequence : 0, chosen, boxes), chosen);
  } catch (error) {
    startOver();
    setText($("#about"), "");
    if (error.status === 401 || error.status === 403) await signIn(error);
    else {
      console.warn(error);
      showState(disconnected());
      $("main").hidden = true;
      $("#sign-out").hidden = !token.get(); // a proxy may be refusing the token itself
      await sleep(RETRY_MS);
    }
  }
  await paced;
}
