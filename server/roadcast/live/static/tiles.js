// The source and each receiver: a picture, its boxes and its figures.
import { $, bytes, element, fixed, grade, percent } from "./text.js";

const STALE_MS = 3000;
const tiles = new Map();

const resultsOf = (name, frames) =>
  frames.flatMap((frame) => frame.results.filter(([receiver]) => receiver === name).map(([, result]) => result));

class Tile {
  node = $("#tile").content.firstElementChild.cloneNode(true);
  picture = null;

  async update({ name, problem, picture }, frames) {
    if (picture) await this.#show(picture, name);
    $("h2", this.node).textContent = name;
    this.problem = problem;
    if (resultsOf(name, frames).some((result) => result !== "dropped")) this.decodedAt = performance.now();
  }

  // The boxes were found in this very picture, so both go up together.
  async #show(picture, name) {
    const image = Object.assign(new Image(), { alt: name, src: `data:image/jpeg;base64,${picture.jpeg}` });
    await image.decode();
    const surestLast = picture.detections.sort((a, b) => a.score - b.score);
    const frame = $(".picture", this.node);
    frame.style.setProperty("--aspect", picture.width / picture.height);
    frame.replaceChildren(image, ...surestLast.map((found) => box(found, picture)));
    this.picture = picture;
    this.shownAt = performance.now();
  }

  // A picture that has stopped must not pass for a live one.
  notice() {
    const now = performance.now(), age = fixed((now - this.shownAt) / 1000, " s");
    let text = "";
    if (!this.picture) text = "Waiting for a picture";
    else if (now - this.shownAt > STALE_MS) {
      const decoding = this.picture.detect_ms !== null && now - this.decodedAt < STALE_MS;
      text = decoding ? `The detector is ${age} behind` : `No picture for ${age}`;
    }
    $(".notice", this.node).textContent = this.problem || text;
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

function box({ label, score, box: [x1, y1, x2, y2] }, { width, height }) {
  const node = element("div", "", "box");
  const share = (pixels, of) => `${(100 * pixels) / of}%`;
  node.style.inset = [share(y1, height), share(width - x2, width), share(height - y2, height), share(x1, width)].join(" ");
  node.title = `${label} ${percent(score, 1)}`;
  node.append(element("span", label));
  return node;
}

function sourceFigures(picture) {
  return [
    ["Frame", fixed(picture?.frame)],
    ["Pixels", picture ? `${picture.width}×${picture.height}` : "–"],
    ["Raw", bytes(rawBytes())],
  ];
}

function receiverFigures(picture, name, frames) {
  const results = resultsOf(name, frames);
  const met = results.filter((result) => result === "on_time").length;
  return [
    ["Frame", fixed(picture?.frame)],
    ["SINR", fixed(picture?.sinr_db, " dB", 1)],
    ["Depth", fixed(picture?.depth)],
    ["Size", bytes(picture?.size_bytes)],
    ["Latency", fixed(picture?.latency_ms, " ms"), picture?.on_time === false ? "late" : ""],
    ["On time", percent(met, results.length), grade(met, results.length)],
  ];
}

export function rawBytes() {
  const picture = tiles.get("")?.picture;
  return 3 * picture?.width * picture?.height;
}

export async function showTiles({ source, receivers, frames: latest }, frames) {
  const wanted = new Map([["", source], ...receivers.map((each) => [each.address, each])]);
  for (const [address, tile] of tiles) {
    if (wanted.has(address)) continue;
    tiles.delete(address);
    tile.node.remove();
  }
  await Promise.all(
    [...wanted].map(async ([address, news]) => {
      if (!tiles.has(address)) $("#tiles").append(tiles.set(address, new Tile()).get(address).node);
      const tile = tiles.get(address);
      await tile.update(news, latest);
      tile.list(address ? receiverFigures(tile.picture, news.name, frames) : sourceFigures(tile.picture));
      tile.notice();
    }),
  );
}

export function clearTiles() {
  tiles.clear();
  $("#tiles").replaceChildren();
}

setInterval(() => tiles.forEach((tile) => tile.notice()), 1000);
