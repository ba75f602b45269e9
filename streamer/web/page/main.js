// Shows the page that the address names, and keeps it fresh.
import * as alerts from "./alerts.js";
import { ApiError } from "./api.js";
import * as camera from "./camera.js";
import { $, refreshNow, remembered, toast } from "./dom.js";
import { watchHealth } from "./health.js";
import * as live from "./live.js";
import * as runs from "./runs.js";
import * as teach from "./teach.js";

const PAGES = { live, camera, runs, teach, alerts };
const theme = remembered("theme", matchMedia("(prefers-color-scheme: dark)").matches ? "night" : "day");
let page, wake, woken;
let takenBefore = 0;

function navigate() {
  const name = Object.hasOwn(PAGES, location.hash.slice(1)) ? location.hash.slice(1) : "live";
  for (const other of Object.keys(PAGES)) {
    $(`main#${other}`).hidden = other !== name;
    $(`nav a[href="#${other}"]`).ariaCurrent = other === name ? "page" : null;
  }
  page = PAGES[name];
  page.enter?.();
  scrollTo(0, 0);
  refreshNow();
}

function paint() {
  document.documentElement.dataset.theme = theme.value;
  $("#theme").textContent = theme.value === "day" ? "Night" : "Day";
  refreshNow();
}

$("#theme").onclick = () => {
  theme.value = theme.value === "day" ? "night" : "day";
  paint();
};
addEventListener("hashchange", navigate);
addEventListener("refresh", () => {
  woken = true;
  wake?.();
});
document.addEventListener("visibilitychange", refreshNow);
addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof ApiError)) return;
  event.preventDefault();
  if (!document.body.classList.contains("stale")) toast(event.reason.message);
});

paint();
navigate();
watchHealth();
for (;;) {
  const started = performance.now();
  woken = false;
  // A failure is reported and the loop goes on, since nobody may be there to reload the page.
  if (!document.hidden) await page.refresh().catch((error) => void Promise.reject(error));
  // A slow view is asked for less often, so that a screen left on takes little from the pipeline.
  const taken = performance.now() - started;
  const pause = Math.min(Math.max(1000, 8 * Math.min(taken, takenBefore)), 10_000);
  takenBefore = taken;
  if (!woken) await new Promise((resolve) => setTimeout((wake = resolve), page === live ? pause : 1000));
}
