// The Runs page: open, annotate, download and compare past runs.
import { downloads, get } from "./api.js";
import { themed } from "./colours.js";
import { $, duration, el, empty, figure, fill, refreshNow, table, utc, whole } from "./dom.js";
import { logRanges } from "./parts.js";
import { addNote, nameOf, open } from "./scope.js";

const [MOST_LISTED, MOST_COMPARED] = [150, 4];
let compared = [];

function row(run) {
  const tick = ({ target }) => {
    compared = target.checked ? [...compared, run.id].slice(-MOST_COMPARED) : compared.filter((id) => id !== run.id);
    refreshNow();
  };
  const marks = [run.open && "open", run.amended && "amended"].filter(Boolean);
  return el("tr",
    el("td", el("input", { type: "checkbox", checked: compared.includes(run.id), onchange: tick, ariaLabel: `Compare ${run.run}` })),
    el("td", el("a", { href: "#live", onclick: () => open({ run: run.id }) }, nameOf(run)), marks.length > 0 && el("span.soft", ` (${marks.join(", ")})`),
      run.notes.map((note) => el("p", `${utc(note.time).slice(0, 16)}: ${note.text}`))),
    el("td.nowrap.wide", utc(run.start).slice(0, 16)),
    el("td.number.wide", run.open || run.start == null ? "" : duration(run.end - run.start)),
    el("td.number.wide", run.open ? "" : whole(run.objects)),
    el("td", el("div.tools", el("button", { onclick: () => addNote(run) }, "Note"), downloads(el("select", { ariaLabel: "Download" }), () => ({ run: run.id })))));
}

function comparison(runs, totals) {
  if (!runs.length) return empty("Tick runs in the list to see their classes side by side.");
  const colours = runs.map((_, i) => themed(`c${i}`));
  const tables = totals.map((each) => new Map(Object.entries(each.classes)));
  const most = (name) => Math.max(...tables.map((classes) => classes.get(name)?.per_litre ?? classes.get(name)?.count ?? 0));
  const names = [...new Set(tables.flatMap((classes) => [...classes.keys()]))].filter(most).sort((a, b) => most(b) - most(a));
  const lines = [["All objects", totals.map((each) => ({ ...each, count: each.objects }))], ...names.map((name) => [name, tables.map((classes) => classes.get(name))])];
  const { decades, mark } = logRanges(lines.flatMap(([, rows]) => rows));
  const headings = [["Class"], ["Count", "number"], ["Per litre", "number"], [el("div.decades", decades.map((value) => el("span", value)))]];
  const stacked = (rows, text) => el("td.number", rows.map((row, i) => el("div", { style: { color: colours[i] } }, text(row))));
  return [
    ...runs.map((run, i) => el("p", el("span.swatch", { style: { background: colours[i], borderColor: colours[i] } }), nameOf(run),
      el("span.hint", ` ${totals[i].reason ?? totals[i].misfit ?? `${figure(totals[i].sampled_ml)} mL`}`))),
    new Set(totals.map((each) => each.model)).size > 1 && el("p.caveat", "Different models counted these runs. Reclassify them with one, under Teach, to compare like with like."),
    el("table", table(headings, lines.map(([name, rows]) => el("tr", el("td", name),
      stacked(rows, (row) => (row?.count == null ? "–" : whole(row.count))), stacked(rows, (row) => figure(row?.per_litre)),
      el("td", rows.map((row, i) => mark(row, colours[i]))))))),
  ];
}

export async function refresh() {
  const { runs } = await get("runs");
  const wanted = $("#run-filter").value.toLowerCase();
  const found = runs.filter((run) => [nameOf(run), ...run.notes.map((note) => note.text)].some((text) => text.toLowerCase().includes(wanted)));
  const listed = found.slice(0, MOST_LISTED);
  const headings = [[""], ["Run"], ["Start (UTC)", "wide"], ["Length", "number.wide"], ["Objects", "number.wide"], [found.length > MOST_LISTED ? `The latest ${MOST_LISTED} of ${found.length}` : ""]];
  // An open run's figures are left out, or its row would be rebuilt under the pointer each second.
  const steady = listed.map((run) => (run.open ? { ...run, end: 0, objects: 0 } : run));
  fill($("#run-list"), [steady, compared, found.length], () => table(headings, listed.map(row), wanted ? "No run has that in its name or notes." : "No runs yet. Each tow or sample is listed here from its first frame."));
  const chosen = compared.map((id) => runs.find((run) => run.id === id)).filter(Boolean);
  const totals = await Promise.all(chosen.map((run) => get("totals", { run: run.id })));
  fill($("#comparison"), [totals, themed("c0")], () => comparison(chosen, totals));
}

$("#run-filter").oninput = refreshNow;
