// The Teach page's gallery: choose crops and name them, by keyboard.
import { get, post } from "./api.js";
import { $, choice, el, empty, figure, fill, micrometres, percent, toast, utc, whole } from "./dom.js";
import { refreshModels } from "./model.js";
import { crop } from "./parts.js";

const ORDERS = [["groups", "Unknown groups"], ["doubt", "Most doubtful"], ["likeness", "Like this one"], ["newest", "Newest"], ["audit", "Random audit"], ["labelled", "Labelled"]];
const HINTS = {
  doubt: "The crops that the model is least sure of. They teach it most, but say nothing of how often it is right.",
  likeness: "The nearest crops come first.",
  newest: "The latest crops that nobody has labelled.",
  audit: "A random sample, which shows how often the model is right. Judge every one, and name the unknowns too: skipping the hard ones would flatter it.",
  labelled: "Name a crop again to correct its label. The earlier label is kept in the history.",
};
const NOTHING = {
  groups: "No unknowns to group. They gather here as they are counted.",
  audit: "Nothing to audit. The audit needs objects that the model in use has counted.",
  labelled: "Nobody has labelled a crop of this class.",
};

const [TILE_PX, MOST_ITEMS] = [169, 200];

let [order, like, screens, screenNumber] = ["groups", null, [], 0];
let [items, ticked, current, loads] = [[], new Set(), 0, 0];
let [labelled, classes, model] = [[], [], undefined];
const batches = [];

function showObject() {
  const item = items[current];
  fill($("#object"), item?.id ?? null, () => (!item ? el("p.hint", "Click a crop to see what it resembles.") : [
    el("p", item.label ? `Counted as ${item.counted_as}. Best class: ${item.label}, ${percent(item.probability)}.` : "No model has named it."),
    el("p.hint", [`${utc(item.time)} UTC`, item.esd_um && micrometres(item.esd_um), item.depth_m != null && `${item.depth_m.toFixed(1)} m deep`].filter(Boolean).join(", ")),
    item.nearest?.length > 0 && el("p.hint", "Nearest prototypes, and their distance"),
    el("ul", (item.nearest ?? []).map((near) => el("li",
      near.picture && el("img.prototype", { src: `api/prototype?id=${near.prototype}&model=${model}`, alt: "" }),
      el("span", near.class), el("span.soft", figure(near.distance))))),
  ]));
}

function showTicks() {
  $("#gallery").querySelectorAll(".tile").forEach((tile, i) => {
    tile.ariaSelected = String(ticked.has(i));
    tile.classList.toggle("current", i === current);
  });
  Object.assign($("#give"), { textContent: ticked.size ? `Name these ${ticked.size}` : "Name this one", disabled: !items.length });
  $("#undo").disabled = !batches.length;
  showObject();
}

function show(found, tickAll, otherwise = NOTHING[order] ?? "No crops here yet.") {
  [items, current, ticked] = [found, 0, new Set(tickAll ? found.keys() : [])];
  const tiles = items.map((item, i) => el("div.tile", { role: "option", onclick: () => tick((current = i)) }, crop(item, 132),
    el("p", item.person_label ?? (item.counted_as === "unknown" ? "unknown" : `${percent(item.probability)} ${item.label}`))));
  $("#gallery").replaceChildren(...(tiles.length ? tiles : [empty(otherwise)]));
  // Letters meant for a name must never become commands.
  if (!document.activeElement.matches("input")) $("#gallery").focus({ preventScroll: true });
  showTicks();
}

function showScreen() {
  const { items = [], size } = screens[screenNumber] ?? {};
  const group = size && `Group ${screenNumber + 1} of ${screens.length}, with ${whole(size)} unknowns. Untick any that do not belong, and name the rest.`;
  $("#lesson").textContent = group ?? HINTS[order] ?? "";
  show(items, order === "groups");
}

async function load(wanted = order) {
  if (wanted === "likeness" && order !== "likeness") like = items[current]?.id ?? null;
  if (wanted === "likeness" && like === null) return toast("Click a crop first.");
  if (order !== wanted) screenNumber = 0;
  order = wanted;
  choice($("#order"), ORDERS, order, load);
  $("#of").hidden = !["doubt", "newest", "labelled"].includes(order);
  const number = ++loads;
  // Nothing can be named while it is about to be replaced.
  show([], false, "Looking");
  await showProgress();
  const of = $("#of").hidden ? null : $("#of").value || (order === "labelled" ? labelled[0] : null);
  const size = screenful();
  const limit = { groups: size, audit: 24 }[order] ?? MOST_ITEMS;
  const { groups, items: found, validates, looked_at, candidates } = order === "labelled" && !of ? { items: [] } : await get("gallery", { order, of, to: like, limit });
  if (number !== loads) return;
  screens = groups ?? Array.from({ length: Math.ceil(found.length / size) }, (_, i) => ({ items: found.slice(i * size, (i + 1) * size) }));
  screenNumber = groups && screenNumber < screens.length ? screenNumber : 0;
  showScreen();
  if (looked_at < candidates) $("#lesson").append(` So far it has looked at ${whole(looked_at)} of ${whole(candidates)} crops: choose this view again for more.`);
  if (validates === false) $("#lesson").append(" The model in use has counted nothing here yet, so these labels will not judge it.");
}

async function showProgress() {
  const { labels, audit, classes: known = [] } = await get("progress");
  // Names keep their number keys: a new one joins the end.
  labelled = [...new Set([...labelled, ...Object.keys(labels)])].filter((name) => Object.hasOwn(labels, name));
  classes = [...new Set([...labelled, ...known])];
  fill($("#labels"), labels, () => (labelled.length
    ? labelled.map((name, i) => el("li", i < 9 && el("kbd", i + 1), el("span", name), el("span.soft", whole(labels[name]))))
    : el("p.hint", "None yet. Name some crops, and then retrain.")));
  fill($("#names"), classes, () => classes.map((name) => new Option("", name)));
  const chosen = $("#of").value;
  fill($("#of"), classes, () => [new Option("Any class", ""), ...[...classes, "unknown"].map((name) => new Option(name, name, false, name === chosen))]);
  const score = audit.judged ? `Random audit: ${percent(audit.accuracy)} right (${audit.accuracy_95.map(percent).join(" to ")}) of ${audit.judged} judged. ` : "";
  $("#audit").textContent = model ? score + (audit.validated ? "" : `Corrected counts are unvalidated until ${audit.needed - audit.judged} more are judged in the random audit.`) : "";
}

function tick(i) {
  if (!ticked.delete(i) && items[i]) ticked.add(i);
  showTicks();
}

/** Labels the ticked crops, or else the current one. `nameOf(item)` may decline a crop. */
async function give(nameOf) {
  const chosen = (ticked.size ? [...ticked] : [current]).map((i) => items[i]).filter((item) => item && nameOf(item));
  if (!chosen.length) return;
  const labels = Object.fromEntries(chosen.map((item) => [item.id, nameOf(item)]));
  batches.push((await post("labels", { labels, audit: order === "audit" })).sitting);
  toast(`Labelled ${chosen.length}. Z undoes it.`);
  const [rest, place] = [items.filter((item) => !chosen.includes(item)), current];
  if (["groups", "labelled"].includes(order) || !rest.length) return load();
  show(rest, false);
  move(place);
  await showProgress();
}

async function undo() {
  if (!batches.length) return;
  const batch = batches.pop();
  await post("undo", { sitting: batch }).catch((error) => {
    batches.push(batch);
    throw error;
  });
  toast("Undone.");
  await load();
}

function move(places) {
  current = Math.max(0, Math.min(items.length - 1, current + places));
  $("#gallery").children[current]?.scrollIntoView({ block: "nearest" });
  showTicks();
}

const columns = () => getComputedStyle($("#gallery")).gridTemplateColumns.split(" ").length;
// No more than fit, so that nobody names a crop that was out of sight.
const screenful = () => Math.min(MOST_ITEMS, Math.max(8, columns() * Math.floor($("#gallery").clientHeight / TILE_PX)));
const KEYS = {
  arrowleft: () => move(-1),
  arrowright: () => move(1),
  arrowup: () => move(-columns()),
  arrowdown: () => move(columns()),
  " ": () => tick(current),
  enter: () => $("#name").select(),
  a() {
    ticked = new Set(ticked.size ? [] : items.keys());
    showTicks();
  },
  y: () => give((item) => (item.counted_as === "unknown" ? null : item.label)),
  l() {
    like = items[current]?.id ?? like;
    return load("likeness");
  },
  n: () => (++screenNumber < screens.length ? showScreen() : load()),
  z: undo,
};

$("#gallery").onkeydown = (event) => {
  const key = event.key.toLowerCase();
  const action = /^[1-9]$/.test(key) ? () => give(() => labelled[key - 1]) : KEYS[key];
  if (!action || event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  event.preventDefault();
  action();
};
$("#name").onkeydown = ({ key }) => key === "Escape" ? $("#gallery").focus() : undefined;
$("#naming").onsubmit = (event) => {
  event.preventDefault();
  const name = $("#name").value.trim();
  $("#gallery").focus({ preventScroll: true });
  // A slip of the shift key must not make a second class.
  if (name) give(() => classes.find((known) => known.toLowerCase() === name.toLowerCase()) ?? name);
};
$("#undo").onclick = undo;
$("#of").onchange = () => load();
$("#next").onclick = KEYS.n;

export function enter() {
  model = undefined;
}

export async function refresh() {
  const [before, inUse] = [model, await refreshModels()];
  model = inUse;
  if (before !== inUse) await load();
}
