// A class takes a colour when it is first shown, and keeps it in every plot and at every visit.
import { el, remembered } from "./dom.js";

export const SLOTS = 8;
const slots = remembered("colours", []);
const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];

export const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

const slotOf = (name) => new Map(slots.value).get(name);

export function assignColours(shown) {
  for (const name of shown.filter((name) => name !== "unknown" && slotOf(name) === undefined)) {
    // Best is a colour that is not on the screen, and then one that few other classes have.
    const cost = (slot) => slots.value.reduce((sum, [other, its]) => sum + (its === slot) * (shown.includes(other) ? 1000 : 1), 0);
    slots.value = [...slots.value, [name, [...Array(SLOTS).keys()].reduce((a, b) => (cost(b) < cost(a) ? b : a))]];
  }
}

export const colour = (name) => themed(name === "unknown" ? "unknown" : `c${slotOf(name)}`);

/** Two classes on the screen may share a colour. The one that took it later is then dashed. */
export function dash(name, shown) {
  const sharing = slots.value.filter(([other, slot]) => slot === slotOf(name) && shown.includes(other));
  return sharing.length > 1 && sharing[0][0] !== name ? [7, 5] : undefined;
}

export function swatch(name, shown) {
  if (!shown.includes(name)) return el("span.swatch");
  const style = dash(name, shown) ? { borderStyle: "dashed" } : { background: colour(name) };
  return el("span.swatch", { style: { ...style, borderColor: colour(name) } });
}

export function viridis(share) {
  const place = Math.min(Math.max(share || 0, 0), 1) * (VIRIDIS.length - 1);
  const [low, high] = [VIRIDIS[Math.floor(place)], VIRIDIS[Math.ceil(place)]];
  return `rgb(${low.map((value, channel) => Math.round(value + (high[channel] - value) * (place % 1)))})`;
}

export const ramp = () => el("span.ramp", { style: { background: `linear-gradient(90deg, ${VIRIDIS.map((c) => `rgb(${c})`)})` } });
