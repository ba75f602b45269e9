// Small pieces that several pages share.
import { el, micrometres, powerOfTen, utc } from "./dom.js";

/** The round length, 1, 2 or 5 times a power of ten, that is no longer than this. */
export function roundLength(um) {
  const power = 10 ** Math.floor(Math.log10(um));
  return [5, 2, 1].find((digit) => digit * power <= um * 1.0001) * power;
}

/** A crop that fits a square of this side, with a scale bar if its pixel size is known. */
export function crop(object, side) {
  const facts = [`${utc(object.time)} UTC`, object.esd_um && micrometres(object.esd_um), object.depth_m != null && `${object.depth_m.toFixed(1)} m deep`];
  // The time tells the browser's cache one data folder from another.
  const image = el("img", { src: `api/crop?id=${object.id}&time=${object.time}`, alt: "", draggable: false, hidden: true });
  const frame = el("div.crop", { title: facts.filter(Boolean).join(", ") }, image);
  image.onload = () => {
    const zoom = Math.min(3, side / Math.max(image.naturalWidth, image.naturalHeight));
    Object.assign(image, { width: zoom * image.naturalWidth, height: zoom * image.naturalHeight, hidden: false });
    if (!object.um_per_px) return;
    const um = roundLength((0.6 * side * object.um_per_px) / zoom);
    frame.append(el("span.bar", { style: { width: `${(um * zoom) / object.um_per_px}px` } }, micrometres(um)));
  };
  return frame;
}

/** A log axis over whole decades for rows with `per_litre` and its interval, and a mark for a row on it. */
export function logRanges(rows) {
  const seen = rows.filter((row) => row?.per_litre > 0);
  const least = Math.floor(Math.log10(Math.min(...seen.map((row) => row.per_litre))) - 0.3);
  const most = Math.ceil(Math.log10(Math.max(...seen.map((row) => row.per_litre_95[1]))));
  const place = (value) => 100 * Math.min(1, Math.max(0, (Math.log10(value) - least) / (most - least)));
  return {
    decades: seen.length ? Array.from({ length: most - least + 1 }, (_, i) => powerOfTen(least + i)) : [],
    mark(row, color) {
      if (!row?.per_litre_95 || !seen.length) return el("div.range");
      const [low, high] = row.per_litre_95.map(place);
      const dot = row.per_litre > 0 && el("b", { style: { left: `${place(row.per_litre)}%` } });
      return el("div.range", { style: { color } }, el("i", { style: { left: `${low}%`, width: `${high - low}%` } }), dot);
    },
  };
}

const STATES = { above: ["Above", "bad"], below: ["Below", "good"], "too-little-water": ["Too little water", "soft"], "cannot-judge": ["Cannot judge", "warn"] };

export const ruleState = (rule) => el(`b.${STATES[rule.state][1]}`, STATES[rule.state][0]);
