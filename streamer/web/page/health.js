// The daemon's health in plain words, its raised alerts, and whether this page can be believed.
import { get, post } from "./api.js";
import { $, duration, el, figure, fill, percent, utc } from "./dom.js";

const STALE_S = 3;
const FEEDS = {
  live: (status) => [`Feed live, ${figure(Math.round(status.frames_per_s))} frames/s`, ""],
  quiet: () => ["Feed connected, nothing new", "soft"],
  waiting: () => ["Waiting for the feed", "soft"],
  silent: () => ["Feed silent", "bad"],
};

export let status = {};
let heardAt = performance.now();
let unreachable = false;

function health() {
  const model = status.model ? [`Model ${status.model.slice(0, 6)}`, ""] : ["No model", "soft"];
  if (!status.live) return [["Viewing stored runs", "soft"], model];
  const free = (status.disk_free_bytes ?? 0) / 1e9;
  const feeds = status.feeds.map((feed) => [...FEEDS[feed.state](status), feed.address]);
  return [
    ...(status.feeds.every((feed) => feed.state === "live") ? feeds.slice(0, 1) : feeds),
    status.lag_s < 1 ? ["Keeping up", "", `Lag ${status.lag_s} s`] : [`${status.lag_s.toFixed(1)} s behind`, "warn"],
    status.shed_share ? [`${percent(Math.max(status.shed_share, 0.01))} of frames shed`, "warn"] : ["Nothing shed", ""],
    status.stored ? [`${figure(free)} GB free`, free < 2 ? "warn" : ""] : ["Not storing", "bad"],
    status.alerts.some((alert) => alert.kind === "model-misfit") ? ["The model does not fit", "bad"] : model,
  ];
}

function raised() {
  const alerts = status.alerts ?? [];
  fill($("#raised"), alerts.map(({ message, ...rest }) => rest), () => alerts.map(({ kind, subject, time, acknowledged }) => {
    const acknowledge = async ({ target }) => {
      await post("acknowledge", { kind, subject, time });
      target.disabled = true;
    };
    const since = el("small", `${subject}, since ${utc(time).slice(11)} UTC`);
    return el(`li.${acknowledged ? "acknowledged" : ""}`, el("span"), since, !acknowledged && el("button", { onclick: acknowledge }, "Acknowledge"));
  }));
  alerts.forEach((alert, i) => ($("#raised").children[i].firstChild.textContent = alert.message));
  const waiting = alerts.filter((alert) => !alert.acknowledged).length;
  document.title = waiting ? `(${waiting}) Alert - streamer` : "streamer";
}

function showAge() {
  const age = (performance.now() - heardAt) / 1000;
  const stale = unreachable || status.stalled || age > STALE_S;
  document.body.classList.toggle("stale", Boolean(stale));
  const text = `This page is out of date: nothing from streamer for ${duration(Math.round(age))}. It keeps trying.`;
  Object.assign($("#stale"), { hidden: !stale, textContent: text });
  $("#clock").textContent = `${utc(status.time ?? Date.now() / 1000)} UTC`;
}

export async function watchHealth() {
  setInterval(showAge, 500);
  for (;;) {
    const latest = await get("status").catch(() => null);
    unreachable = !latest;
    if (latest && latest.time !== status.time) [status, heardAt] = [latest, performance.now()];
    if (latest) {
      fill($("#health"), health(), () => health().map(([text, kind, title = ""]) => el(`li.${kind}`, { title }, text)));
      raised();
    }
    showAge();
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
}
