// Whether pictures are getting through, and if not, why. The first cause that holds is the one shown.
import { fixed, plural, total } from "./text.js";

export const QUIET_MS = 3000;
const CAUSES = {
  incomplete: "too much of each frame is lost on the link",
  overtaken: "the receivers decode too slowly",
  no_model: "the receivers lack the sender's model",
};

const outage = (label, cause) => ({ label, cause, tone: "dropped", outage: true });
const waiting = (label, cause) => ({ label, cause, tone: "late", outage: true });

export const disconnected = () =>
  outage("Disconnected", "The page's server does not answer: the demo has ended, or “roadcast page” has stopped.");

// `recent` are the frames of the last few seconds, and `quietMs` the time since the last one.
export function health({ source, sender, receivers }, recent, quietMs) {
  if (source.problem) return outage(source.refused ? "Not allowed" : "No sender", source.problem);
  if (!sender) return waiting("Connecting", "");
  const away = receivers.filter((each) => each.problem);
  if (!sender.receivers) return outage("No receivers", "No receiver is subscribed to the sender.");
  if (quietMs > QUIET_MS || !recent.length) {
    const since = Number.isFinite(quietMs) ? `for ${fixed(quietMs / 1000, " s")}` : "since this page opened";
    return waiting("No frames", `No camera has published a frame ${since}.`);
  }
  const latest = recent.slice(-10);
  if (total(latest, "dropped") && !total(latest, "on_time") && !total(latest, "late")) {
    const causes = [...new Set(latest.flatMap((frame) => frame.causes))].map((each) => CAUSES[each] ?? each);
    return { label: "No pictures", cause: `No receiver gets a picture: ${causes.join("; ")}.`, tone: "dropped" };
  }
  const blind = receivers.find((each) => each.detector_error && !each.problem);
  if (blind) return { label: "No boxes", cause: `The detector of ${blind.name} failed: ${blind.detector_error}`, tone: "dropped" };
  if (away.length) {
    const cause = `${away.length} of ${plural(receivers.length, "receiver")} cannot be shown: ${away.map((each) => each.name).join(", ")}.`;
    return { label: "Degraded", cause, tone: "late" };
  }
  const met = total(recent, "on_time");
  if (met < 0.9 * (met + total(recent, "late") + total(recent, "dropped"))) {
    return { label: "Late", cause: "", tone: "late" };
  }
  return { label: "Live", cause: "", tone: "on_time" };
}
