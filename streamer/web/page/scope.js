// The toolbar that says which water the plots are of, with stations and notes.
import { downloads, get, post } from "./api.js";
import { $, ask, choice, el, fill, refreshNow, remembered, toast, utc } from "./dom.js";
import { status } from "./health.js";

const RANGES = [[600, "10 min"], [3600, "1 h"], [21_600, "6 h"], [86_400, "24 h"], [604_800, "7 d"], [0, "All"]];
const RUNS_LISTED = 200;
const range = remembered("range", 3600);
let [chosen, zoomed, catalogue] = ["{}", null, { runs: [], stations: [] }];
export let shownRuns = [];

/** The API's parameters for what is chosen. */
export function scope() {
  const { station, ...which } = JSON.parse(chosen);
  const { start, end } = catalogue.stations.find((each) => each.start === station) ?? {};
  return { ...which, ...(zoomed ?? { start, end, last_s: range.value || null }) };
}

export function open(which) {
  [chosen, zoomed] = [JSON.stringify(which), null];
  if (Object.keys(which).length) range.value = 0;
  refreshNow();
}

export function zoom(start, end) {
  zoomed = { start, end };
  refreshNow();
}

export const nameOf = (run) => `${run.source} / ${run.run}`;

export async function addNote(run) {
  const text = await ask(`A note on ${nameOf(run)}`, "Add the note");
  if (text === null) return;
  await post("notes", { run: run.id, text });
  toast("The note is stored with the run.");
  refreshNow();
}

/** Lists what there is to choose. `ids` are the runs that the plots now show. */
export async function refreshScope(ids) {
  catalogue = await get("runs");
  const { runs, stations } = catalogue;
  shownRuns = runs.filter((run) => ids.includes(run.id));
  const sources = [...new Set(runs.map((run) => run.source))];
  const latest = runs.find((run) => run.open) ?? runs[0];
  const listed = runs.filter((run, i) => i < RUNS_LISTED || chosen === JSON.stringify({ run: run.id }));
  const groups = [
    ["Live", [[latest ? `Latest: ${nameOf(latest)}` : "No runs yet", {}], ...sources.map((source) => [`All runs of ${source}`, { source }])]],
    ["Stations", stations.flatMap(({ name, start }) => sources.map((source) => [`${name}, ${utc(start).slice(5, 16)}${sources.length > 1 ? `, ${source}` : ""}`, { source, station: start }]))],
    ["Runs", listed.map((run) => [nameOf(run), { run: run.id }])],
  ].filter(([, options]) => options.length);
  fill($("#scope"), groups, () => groups.map(([label, options]) => el("optgroup", { label }, options.map(([text, which]) => new Option(text, JSON.stringify(which))))));
  $("#scope").value = chosen;
  choice($("#range"), RANGES, zoomed ? null : range.value, (seconds) => {
    [range.value, zoomed] = [seconds, null];
    refreshNow();
  });
  const present = stations.find((station) => station.end == null);
  Object.assign($("#end-station"), { hidden: !present, textContent: `End ${present?.name.slice(0, 30)}` });
  $("#station").hidden = !status.live;
  $("#note").disabled = $("#download").disabled = !shownRuns.length;
}

$("#scope").onchange = ({ target }) => open(JSON.parse(target.value));
$("#note").onclick = () => addNote(shownRuns[0]);
$("#end-station").onclick = () => post("stations", { name: null }).then(refreshNow);
$("#station").onclick = async () => {
  const name = await ask("The name of the station or tow that starts now", "Start");
  if (name === null) return;
  await post("stations", { name });
  toast(`${name} has started. Choose it in the list to see its water alone.`);
  refreshNow();
};
downloads($("#download"), scope);
