// The row of figures. In an outage they are blank, since the last ones would pass for the present.
import { $, bytes, fixed, grade, median, percent, rate, total } from "./text.js";

function figure(id, text, note, tone = "") {
  Object.assign($(`#${id} b`), { textContent: text, className: tone });
  $(`#${id} span`).textContent = text === "–" ? "" : note;
}

export function showFigures(news, recent) {
  const last = recent.at(-1), sent = recent.filter((frame) => frame.depth);
  const met = total(recent, "on_time"), late = total(recent, "late"), dropped = total(recent, "dropped");
  figure("on-time", percent(met, met + late + dropped), `${late} late, ${dropped} dropped`, grade(met, met + late + dropped));
  const latency = median(recent.map((frame) => frame.median_ms));
  figure("latency", fixed(latency, " ms"), `deadline ${fixed(last?.deadline_ms, " ms")}`);

  const planned = sent.at(-1)?.group_sinr_db;
  figure("depth", fixed(sent.at(-1)?.depth), Number.isFinite(planned) ? `planned for ${fixed(planned, " dB", 1)}` : "layers");
  const size = total(sent, "size_bytes") / sent.length;
  const predicted = `last ${news.window_s} s, ${percent(total(sent, "predicted"), sent.length)} predicted`;
  figure("size", bytes(size), predicted);
  $("#reason").textContent = last?.reason ?? "";

  $("#window").textContent = `Figures cover the last ${news.window_s} s; charts, the last 100 frames.`;
  const detecting = news.receivers.filter((each) => each.boxes);
  const [found, frames] = [0, 1].map((index) => (last ? total(detecting.map((each) => each.boxes), index) : 0));
  if (last) $("#boxes-in-time").parentNode.hidden = !detecting.length;
  figure("boxes-in-time", percent(Math.min(found, frames), frames), `of ${frames} frames`, grade(found, frames));

  const path = last ? news.sender?.path : null;
  if (news.sender) for (const id of ["#rate", "#packet-loss"]) $(id).parentNode.hidden = news.sender.link === "emulated";
  figure("rate", rate(path?.rate_kbps), `delay ${fixed(path?.delay_ms, " ms")}, ${path?.transports.join(" and ")}`);
  const repair = `${path?.frames_mended} mended, ${path?.packets_repaired} resent`;
  figure("packet-loss", fixed(100 * (path?.loss ?? NaN), "%"), repair);
}
