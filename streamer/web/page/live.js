// The Water page: totals, the list of classes, the plots and the newest crops.
import { get } from "./api.js";
import { Chart } from "./chart.js";
import { SLOTS, assignColours, colour, swatch } from "./colours.js";
import { $, choice, el, empty, figure, fill, refreshNow, remembered, table, whole } from "./dom.js";
import { status } from "./health.js";
import { crop, logRanges, ruleState } from "./parts.js";
import * as plots from "./plots.js";
import { refreshScope, scope, zoom } from "./scope.js";

const SHOWN_AT_FIRST = 5;
const charts = Object.fromEntries(["abundance", "section", "water", "profile", "track", "spectra"].map((id) => [id, new Chart(id)]));
const [picked, log, corrected] = [remembered("classes", []), remembered("log", false), remembered("corrected", false)];
let [totals, shown, tiles] = [{ classes: {} }, [], new Map()];

const rows = () => new Map([...Object.entries(totals.groups ?? {}), ...Object.entries(totals.classes)]);

/** What the operator picked. Until then, the commonest classes, with any that an alert is about first. */
function toShow() {
  const chosen = picked.value.filter((name) => rows().has(name));
  if (chosen.length) return chosen;
  const counted = Object.entries(totals.classes).filter(([, row]) => row.count).sort((a, b) => b[1].count - a[1].count);
  const named = counted.map(([name]) => name).filter((name) => name !== "unknown").slice(0, SHOWN_AT_FIRST);
  const watched = (status.rules ?? []).filter((rule) => rule.particles_per_litre && rows().has(rule.of));
  const first = watched.sort((a, b) => (b.state === "above") - (a.state === "above")).slice(0, 2).map((rule) => rule.of);
  return [...new Set([...first, ...named, ...(rows().has("unknown") ? ["unknown"] : [])])];
}

/** A click shows a class and makes it the one in the section and the track; another hides it. */
function pick(name) {
  const others = shown.filter((other) => other !== name);
  picked.value = shown[0] === name ? others : [name, ...others].slice(0, SLOTS);
  refreshNow();
}

function listClasses() {
  const wanted = $("#filter").value.toLowerCase();
  const listed = [...rows()].filter(([name]) => name.toLowerCase().includes(wanted)).sort((a, b) => b[1].count - a[1].count);
  const { mark } = logRanges([...rows().values()]);
  if ($("#classes").matches(":active")) return;
  const focused = document.activeElement.closest("#classes button")?.value;
  const headings = [["Class: click to plot"], ["Count", "number"], ["Per litre", "number"], ["95%, log", "number"]];
  $("#classes").replaceChildren(...[table(headings, listed.map(([name, row]) => {
    const title = `${name}${row.per_litre_95 ? `: ${row.per_litre_95.map((bound) => figure(bound)).join(" to ")} per litre` : ""}`;
    const text = Object.hasOwn(totals.classes, name) ? name : `${name} (group)`;
    return el(`tr.${name === shown[0] ? "first" : ""}.${row.count ? "" : "soft"}`, { title, onclick: () => pick(name) },
      el("td", el("button", { value: name, ariaPressed: String(shown.includes(name)) }, swatch(name, shown), text)),
      el("td.number", whole(row.count)), el("td.number", figure(row.per_litre)), el("td", mark(row, shown.includes(name) ? colour(name) : "")));
  }), wanted ? "No class has that in its name." : "Classes are listed here once frames arrive.")].flat());
  [...$("#classes").querySelectorAll("button")].find((button) => button.value === focused)?.focus({ preventScroll: true });
}

function showTotal(unit) {
  if (totals.objects == null) {
    const next = status.feeds ? `streamer is listening to ${status.feeds.map((feed) => feed.address).join(", ")}. Start the camera, or run: streamer feed SOURCE` : "";
    return $("#total").replaceChildren(el("b", "No data"), el("p.hint", `No frames in this stretch. ${next}`));
  }
  const missed = ["unusable", "shed", "rejected", "lost"].filter((kind) => totals.frames[kind]).map((kind) => `${whole(totals.frames[kind])} ${kind}`);
  const volume = totals.sampled_ml >= 1000 ? `${figure(totals.sampled_ml / 1000)} L` : `${figure(totals.sampled_ml)} mL`;
  const known = totals.per_litre != null;
  $("#total").replaceChildren(
    el("p", el("b", known ? figure(totals.per_litre) : whole(totals.objects)), known ? `objects ${unit}` : "objects"),
    el("p", totals.per_litre >= 10_000 && `${figure(totals.per_litre / 1000)} per mL`),
    el("p.hint", known ? `95% interval ${totals.per_litre_95.map((bound) => figure(bound, 4)).join(" to ")}. ${whole(totals.objects)} objects in ${volume}.` : `No concentration: ${totals.reason}.`),
    el("p.hint", `Frames: ${[`${whole(totals.frames.processed)} analysed`, ...missed].join(", ")}.`),
    el("p.caveat", totals.misfit, totals.other_objects > 0 && ` These totals leave out ${whole(totals.other_objects)} objects that ${totals.other_reason}.`),
  );
}

function showCrops(found) {
  // A tile that is still wanted is moved and not loaded again, so it does not blink.
  const before = tiles;
  tiles = new Map();
  const tile = (name, object) => {
    const key = `${object.id} ${name}`;
    return tiles.set(key, before.get(key) ?? crop(object, 96)).get(key);
  };
  const across = innerWidth > 1050 ? $("#crops").clientWidth / shown.length : $("#crops").clientWidth;
  const shelves = shown.map((name) => el("div.shelf", el("p", swatch(name, shown), name),
    el("div", found[name]?.length ? found[name].slice(0, Math.max(1, Math.floor(across / 100))).map((object) => tile(name, object)) : el("span.hint", "No recent picture"))));
  $("#crops").replaceChildren(...(shelves.length ? shelves : [empty("The newest crops of each class appear here.")]));
}

function showControls() {
  const set = (option) => (value) => {
    option.value = value;
    refreshNow();
  };
  const correcting = corrected.value && Boolean(totals.correctable);
  choice($("#counts"), [[false, "Raw"], [true, "Corrected"]], correcting, set(corrected), totals.correctable ? [] : [true]);
  choice($("#axis"), [[false, "Linear"], [true, "Log"]], log.value, set(log));
  $("#caveat").textContent = correcting && !totals.validated ? "Corrections are unvalidated: judge the random audit, under Teach" : "";
  const rules = (status.rules ?? []).filter((rule) => rule.particles_per_litre || rule.state === "above");
  fill($("#rules"), rules, () => rules.map((rule) => el("li", ruleState(rule), rule.rule, el("p.soft", rule.message))));
}

export async function refresh() {
  const query = () => ({ ...scope(), class: shown, corrected: corrected.value });
  totals = await get("totals", query());
  const sized = shown;
  assignColours((shown = toShow()));
  if (shown.some((name) => !sized.includes(name))) totals = await get("totals", query());
  const levels = (status.rules ?? []).filter((rule) => rule.particles_per_litre && shown.includes(rule.of)).map((rule) => [rule.of, rule.particles_per_litre]);
  const view = { levels, shown, log: log.value, unit: totals.seawater ? "per litre of seawater" : "per litre", zoom };
  showTotal(view.unit);
  listClasses();
  showControls();
  plots.spectra(charts.spectra, totals, view);
  await refreshScope(totals.runs);

  const series = await get("series", query());
  plots.abundance(charts.abundance, series, view);
  plots.water(charts.water, series);
  plots.track(charts.track, series, view);
  const depth = await get("depth", query());
  plots.profile(charts.profile, depth, view);
  plots.section(charts.section, depth, series, view);
  showCrops((await get("crops", query())).classes);
}

$("#filter").oninput = listClasses;
