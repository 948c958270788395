// One bar for each of the last frames, the newest on the right.
import { $ } from "./text.js";

export const SHOWN_FRAMES = 100;
const AXIS = 40, MARGIN = 6;
const style = getComputedStyle(document.documentElement);
const colour = (name) => style.getPropertyValue(`--${name}`);

function plot(canvas, frames, top, bar, line) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const step = (width - AXIS) / SHOWN_FRAMES;
  const x = (index) => width - (frames.length - index) * step;
  const y = (value) => height - MARGIN - (Math.min(value, top) / top) * (height - 2 * MARGIN);

  Object.assign(pen, { font: `12px ${style.fontFamily}`, textAlign: "right", textBaseline: "middle" });
  for (const value of [0, top / 2, top]) {
    pen.fillStyle = colour("line");
    pen.fillRect(AXIS, Math.round(y(value)), width, 1);
    pen.fillStyle = colour("faint");
    pen.fillText(value, AXIS - 5, y(value));
  }
  frames.forEach((frame, index) => {
    const [value, tone] = bar(frame);
    pen.fillStyle = colour(tone);
    // A frame far inside its deadline must still be seen.
    if (value) pen.fillRect(x(index), y(0), step * 0.8, -Math.max(y(0) - y(value), 2));
  });
  if (!line) return;
  frames.forEach((frame, index) => [index, index + 1].forEach((edge) => pen.lineTo(x(edge), y(line(frame)))));
  Object.assign(pen, { strokeStyle: colour("text"), lineWidth: 1.5 }).stroke();
}

export function drawCharts(frames) {
  // Scaled by the deadline, so that one very late frame does not flatten the rest.
  const top = 20 * Math.ceil((1.3 * Math.max(1, ...frames.map((frame) => frame.deadline_ms))) / 20);
  const latency = (frame) => (frame.dropped ? [top, "dropped"] : [frame.slowest_ms ?? 0, frame.late ? "late" : "on_time"]);
  plot($("#deadlines"), frames, top, latency, (frame) => frame.deadline_ms);
  // Full-size layers begin past 16, and only a fast link reaches them.
  const deepest = 8 * Math.ceil(Math.max(16, ...frames.map((frame) => frame.depth)) / 8);
  plot($("#depths"), frames, deepest, (frame) => [frame.depth, frame.predicted ? "predicted" : "still"]);
}
