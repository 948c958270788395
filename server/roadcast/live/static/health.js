// Whether pictures are getting through, and if not, why. The first cause that holds is the one shown.
import { fixed, median, plural, total } from "./text.js";

export const QUIET_MS = 3000;
const CAUSES = {
  incomplete: "too much of each frame is lost on the link",
  overtaken: "the receivers decode too slowly",
  no_model: "the receivers lack the sender's model",
  superseded: "the sender encodes more slowly than the cameras publish",
  failed: "the sender could not encode the frames",
  unsent: "the link has no room for the frames",
  lagging: "the receivers read too slowly",
  no_reference: "the receivers lack the frames that these were predicted from",
  undecodable: "the frames arrive damaged",
  left: "a receiver went away",
  unanswered: "the receivers do not answer",
};
const STAGES = {
  camera: "from the camera to the sender",
  queue: "waiting for the encoder",
  encode: "encoding",
  link: "on the link",
  decode: "decoding",
};

const outage = (label, cause) => ({ label, cause, tone: "dropped", outage: true });
const waiting = (label, cause) => ({ label, cause, tone: "late", outage: true });

export const disconnected = () =>
  outage("Disconnected", "The page's server does not answer: the demo has ended, or “roadcast page” has stopped.");

const dropCauses = (frames) =>
  [...new Set(frames.flatMap((frame) => frame.causes))].map((each) => CAUSES[each] ?? each).join("; ");

function missCauses(frames) {
  const sentences = [], late = frames.filter((frame) => frame.late);
  if (late.length) {
    const times = Object.keys(STAGES).map((stage) => [stage, median(late.map((frame) => frame.stages_ms[stage]))]);
    const [stage, ms] = times.reduce((longest, each) => (each[1] > longest[1] ? each : longest));
    const whole = median(late.map((frame) => frame.slowest_ms)), deadline = late.at(-1).deadline_ms;
    sentences.push(`Late frames take ${fixed(whole, " ms")}, and the deadline is ${fixed(deadline, " ms")}.`);
    sentences.push(`The longest part is spent ${STAGES[stage]}: ${fixed(ms, " ms")}.`);
  }
  if (total(frames, "dropped")) sentences.push(`Frames are dropped: ${dropCauses(frames)}.`);
  return sentences.join(" ");
}

// `recent` are the frames of the last few seconds, and `quietMs` the time since the last one.
export function health({ source, sender, receivers, nearby, stream, publishing }, recent, quietMs) {
  if (nearby && !source.refused && !sender?.receivers && !sender?.broadcast) {
    return { label: `${plural(nearby.length, "sender")} near`, cause: source.problem, outage: true };
  }
  if (source.problem) return outage(source.refused ? "Not allowed" : "No sender", source.problem);
  if (!sender) return waiting("Connecting", "");
  if (!sender.receivers && !sender.broadcast) return outage("No receivers", "No receiver is subscribed to the sender.");
  if (quietMs > QUIET_MS || !recent.length) {
    const since = Number.isFinite(quietMs) ? `for ${fixed(quietMs / 1000, " s")}` : "since this page opened";
    const others = publishing.filter((name) => name !== stream);
    if (!others.length) return waiting("No frames", `No camera has published a frame ${since}.`);
    return waiting("No frames", `The camera ${stream} has published no frame ${since}. Still publishing: ${others.join(", ")}.`);
  }
  const latest = recent.slice(-10);
  if (total(latest, "dropped") && !total(latest, "on_time") && !total(latest, "late")) {
    return { label: "No pictures", cause: `No receiver gets a picture: ${dropCauses(latest)}.`, tone: "dropped" };
  }
  const blind = receivers.find((each) => each.detector_error && !each.problem);
  if (blind) return { label: "No boxes", cause: `The detector of ${blind.name} failed: ${blind.detector_error}`, tone: "dropped" };
  const away = receivers.filter((each) => each.problem || each.starved);
  if (away.length) {
    const cause = `${away.length} of ${plural(receivers.length, "receiver")} cannot be shown: ${away.map((each) => each.name).join(", ")}.`;
    return { label: "Degraded", cause, tone: "late" };
  }
  if (!sender.receivers) return { label: "Broadcasting", cause: "" };
  const met = total(recent, "on_time");
  if (met < 0.9 * (met + total(recent, "late") + total(recent, "dropped"))) {
    return { label: "Late", cause: missCauses(recent), tone: "late" };
  }
  return { label: "Live", cause: "", tone: "on_time" };
}
