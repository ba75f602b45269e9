// The Teach page's model card: retrain, compare, swap, roll back and reclassify.
import { get, post } from "./api.js";
import { $, ask, el, fill, percent, refreshNow, table, utc, whole } from "./dom.js";

const DOING = { teach: ["Retraining", "Retrained."], reclassify: ["Reclassifying", "Past runs are reclassified."] };

async function swap(model) {
  await post("swap", { model });
  refreshNow();
  const question = "The new model counts from now on. Reclassify the stored crops of past runs with it too? The earlier results are kept.";
  if (await ask(question, "Reclassify", { typed: false })) await post("reclassify");
}

function comparison({ added, labels, held_out, old, new: taught, by_class, notes }) {
  const line = (name, before, after) => el("tr", el("td", name), el("td.number", percent(before)), el("td.number", percent(after)));
  const rows = [line("All", old?.accuracy, taught?.accuracy), ...Object.entries(by_class).map(([name, row]) => line(name, row.old, row.new))];
  return [
    el("p.hint", `From ${whole(labels)} labels${added.length ? `; adds ${added.join(", ")}` : ""}.`),
    el("table", table([[`Right, of ${held_out} held out`], ["Old", "number"], ["New", "number"]], rows)),
    ...notes.map((note) => el("p.caveat", note)),
  ];
}

function jobText({ command, state, message, objects, with_picture }) {
  if (state === "running") return `${DOING[command][0]} in the background: ${message}`;
  return state === "failed" ? message : `${DOING[command][1]}${objects ? ` ${whole(with_picture)} of ${whole(objects)} objects still had a picture.` : ""}`;
}

/** Returns the hash of the model in use. */
export async function refreshModels() {
  const { in_use, configured, can_roll_back, taught, job } = await get("models");
  const busy = job?.state === "running";
  $("#model-in-use").textContent = in_use ? `${in_use} is in use: ${in_use === configured ? "the configured model" : "taught here"}.` : "No model is in use, so everything counts as unknown.";
  $("#retrain").disabled = busy;
  $("#rollback").disabled = !can_roll_back;
  $("#reclassify").disabled = busy || !in_use;
  Object.assign($("#job"), { textContent: job ? jobText(job) : "", className: job?.state === "failed" ? "bad" : "hint" });
  fill($("#taught"), [taught, in_use, busy], () => taught.map((each, i) => el("details", { open: i === 0 },
    el("summary", `${each.model}, ${utc(each.time).slice(5, 16)} UTC`),
    each.comparison && comparison(each.comparison),
    el("button.primary", { disabled: busy || each.model === in_use, onclick: () => swap(each.model) }, each.model === in_use ? "In use" : "Use this model"))));
  return in_use;
}

for (const name of ["retrain", "rollback", "reclassify"]) $(`#${name}`).onclick = () => post(name).then(refreshNow);
