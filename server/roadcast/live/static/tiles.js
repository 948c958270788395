// The source, each receiver and each sender nearby: a picture, its boxes and its figures.
import { QUIET_MS } from "./health.js";
import { $, bytes, element, fixed, grade, percent, sentence } from "./text.js";

const tiles = new Map(), neighbours = new Map();
// Kept through an outage, so that the tiles keep their columns.
let link = "emulated";

const resultsOf = (name, frames) =>
  frames.flatMap((frame) => frame.results.filter(([receiver]) => receiver === name).map(([, result]) => result));

class Tile {
  node = $("#tile").content.firstElementChild.cloneNode(true);
  picture = null;

  constructor() {
    new ResizeObserver(([{ target }]) => placeLabels(target)).observe($(".picture", this.node));
  }

  async update({ name, problem, picture, detector_error }, frames) {
    if (picture) await this.#show(picture, name);
    $("h2", this.node).textContent = name;
    this.problem = problem || (detector_error && `The detector failed, so there are no boxes: ${detector_error}`);
    if (resultsOf(name, frames).some((result) => result !== "dropped")) this.decodedAt = performance.now();
  }

  // The boxes were found in this very picture, so both go up together.
  async #show(picture, name) {
    const image = Object.assign(new Image(), { alt: name, src: `data:image/jpeg;base64,${picture.jpeg}` });
    await image.decode();
    const surestFirst = picture.detections.sort((a, b) => b.score - a.score);
    const frame = $(".picture", this.node);
    frame.style.setProperty("--aspect", picture.width / picture.height);
    const labels = surestFirst.map((found) => element("span", caption(found), "label"));
    frame.replaceChildren(image, ...surestFirst.map((found) => box(found, picture)), ...labels);
    placeLabels(frame);
    this.picture = picture;
    this.shownAt = performance.now();
  }

  // A picture that has stopped must not pass for a live one.
  notice() {
    const now = performance.now(), age = fixed((now - this.shownAt) / 1000, " s");
    let text = "";
    if (!this.picture) text = "Waiting for a picture";
    else if (now - this.shownAt > QUIET_MS) {
      const decoding = this.picture.detect_ms !== null && now - this.decodedAt < QUIET_MS;
      text = decoding ? `The detector is ${age} behind` : `No picture for ${age}`;
    }
    $(".notice", this.node).textContent = sentence(this.problem ?? "") || text;
  }

  list(figures) {
    $("dl", this.node).replaceChildren(
      ...figures.map(([label, text, tone]) => {
        const pair = element("div");
        pair.append(element("dt", label), element("dd", text, tone));
        return pair;
      }),
    );
  }
}

const caption = ({ label, score }) => `${label} ${percent(score, 1)}`;

function box(found, { width, height }) {
  const node = element("div", "", "box"), [x1, y1, x2, y2] = found.box;
  const share = (pixels, of) => `${(100 * pixels) / of}%`;
  node.style.inset = [share(y1, height), share(width - x2, width), share(height - y2, height), share(x1, width)].join(" ");
  node.title = caption(found);
  return node;
}

// Each label stands whole above or below its box. Where it would cover a surer one, it is left out.
function placeLabels(frame) {
  const boxes = frame.querySelectorAll(".box"), taken = [];
  const { clientWidth, clientHeight } = frame;
  const places = [...frame.querySelectorAll(".label")].map((label, index) => {
    const { offsetWidth: width, offsetHeight: height } = label, box = boxes[index];
    const left = Math.max(0, Math.min(box.offsetLeft, clientWidth - width));
    const isFree = (top) =>
      taken.every((other) => left >= other.right || left + width <= other.left || Math.abs(top - other.top) > height);
    const top = [box.offsetTop - height, box.offsetTop + box.offsetHeight]
      .map((each) => Math.max(0, Math.min(each, clientHeight - height)))
      .find(isFree);
    if (top !== undefined) taken.push({ left: left - 1, right: left + width + 1, top });
    return [label, { left: `${left}px`, top: `${top ?? 0}px`, visibility: top === undefined ? "hidden" : "" }];
  });
  for (const [label, style] of places) Object.assign(label.style, style); // last, so that layout runs once
}

function sourceFigures(picture) {
  return [
    ["Frame", fixed(picture?.frame)],
    ["Pixels", picture ? `${picture.width}×${picture.height}` : "–"],
    ["Raw", bytes(3 * picture?.width * picture?.height)],
  ];
}

const latency = (picture) => [
  "Latency",
  picture?.age_unknown ? "unknown" : fixed(picture?.latency_ms, " ms"),
  picture?.latency_ms > picture?.deadline_ms ? "late" : "",
];

function receiverFigures(picture, { name, problem, path }, frames) {
  if (problem) picture = path = null;
  const results = problem ? [] : resultsOf(name, frames);
  const met = results.filter((result) => result === "on_time").length;
  const channel =
    link === "emulated"
      ? [["SINR", fixed(picture?.sinr_db, " dB", 1)]]
      : [["kbit/s", fixed(path?.rate_kbps)], ["Loss", fixed(100 * (path?.loss ?? NaN), "%")], ["Delay", fixed(path?.delay_ms, " ms")]];
  return [
    ["Frame", fixed(picture?.frame)],
    ...channel,
    ["Depth", fixed(picture?.depth)],
    ["Size", bytes(picture?.size_bytes)],
    latency(picture),
    ["On time", percent(met, results.length), grade(met, results.length)],
  ];
}

function neighbourFigures(picture, { distance_m, streams, broadcast }) {
  return [
    ["Distance", fixed(distance_m, " m")],
    ["Cameras", fixed(streams.length)],
    ["Sent by", broadcast ? "broadcast" : "subscription"],
    latency(picture),
  ];
}

// Makes `shown` hold a tile for each of `wanted`. A tile keeps its place for as long as it is wanted.
async function arrange(shown, parent, wanted, latest, figuresOf) {
  for (const [key, tile] of shown) {
    if (wanted.has(key)) continue;
    shown.delete(key);
    tile.node.remove();
  }
  await Promise.all(
    [...wanted].map(async ([key, news]) => {
      if (!shown.has(key)) parent.append(shown.set(key, new Tile()).get(key).node);
      const tile = shown.get(key);
      await tile.update(news, latest);
      tile.list(figuresOf(tile.picture, news, key));
      tile.notice();
    }),
  );
}

export async function showTiles({ source, sender, receivers, nearby, frames: latest }, frames) {
  link = sender?.link ?? link;
  const wanted = new Map([["", source], ...receivers.map((each) => [each.address, each])]);
  const figuresOf = (picture, news, address) => (address ? receiverFigures(picture, news, frames) : sourceFigures(picture));
  await arrange(tiles, $("#tiles"), wanted, latest, figuresOf);

  const near = new Map(nearby?.map((each) => [each.name, each]));
  const gone = [...neighbours.keys()].filter((name) => !near.has(name));
  if (gone.length) $("#nearby > p").textContent = `Gone at ${new Date().toLocaleTimeString()}: ${gone.join(", ")}`;
  $("#nearby").hidden = !nearby;
  await arrange(neighbours, $("#nearby > div"), near, [], neighbourFigures);
}

export function clearTiles() {
  for (const shown of [tiles, neighbours]) {
    shown.forEach((tile) => tile.node.remove());
    shown.clear();
  }
}

setInterval(() => [...tiles.values(), ...neighbours.values()].forEach((tile) => tile.notice()), 1000);
