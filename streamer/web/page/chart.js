// One uPlot in a card: its size, theme, axes and empty state.
import { themed } from "./colours.js";
import { $, el, empty, figure, utc } from "./dom.js";

const FONT = "12px Inter, system-ui, sans-serif";

export class Chart {
  constructor(id) {
    this.node = $(`#${id} .chart`);
    this.caption = $(`#${id} h2 small`);
    new ResizeObserver(() => this.plot?.setSize(this.size())).observe(this.node);
  }

  size() {
    return { width: Math.max(this.node.clientWidth, 120), height: Math.max(this.node.clientHeight, 90) };
  }

  /** `tip(plot)` gives the lines to show under the pointer. */
  show(caption, { tip, hooks, cursor, ...options }, data) {
    // Redrawing would take the plot from under a drag.
    if (this.node.matches(":active") && this.plot) return;
    const pointer = this.node.matches(":hover") && this.plot?.cursor;
    this.clear(caption);
    const box = el("div.tip", { hidden: true });
    const setCursor = (plot) => {
      const lines = plot.cursor.left >= 0 && tip?.(plot);
      box.hidden = !lines;
      box.replaceChildren(...(lines || []).map((line) => el("div", line)));
      Object.assign(box.style, plot.cursor.left > plot.over.clientWidth / 2 ? { left: "8px", right: "" } : { left: "", right: "8px" });
    };
    this.plot = new uPlot(
      {
        ...this.size(),
        legend: { show: false },
        padding: [8, 14, 0, 0],
        tzDate: (seconds) => uPlot.tzDate(new Date(1000 * seconds), "Etc/UTC"),
        cursor: { show: Boolean(tip), y: false, points: { show: false }, drag: { x: false, y: false }, ...cursor },
        hooks: { setCursor: [setCursor], ready: [(plot) => pointer && plot.setCursor(pointer)], ...hooks },
        ...options,
      },
      data,
      this.node,
    );
    this.plot.over?.append(box);
  }

  empty(reason) {
    this.clear([]);
    this.node.append(empty(reason));
  }

  clear(caption) {
    this.plot?.destroy();
    this.plot = null;
    this.node.replaceChildren();
    this.caption.replaceChildren(...[caption].flat());
  }
}

export function axis(label, more = {}) {
  const lines = { stroke: themed("line"), width: 1 };
  const text = { label, stroke: themed("soft"), font: FONT, labelFont: FONT, labelSize: 17, gap: 3 };
  const values = (plot, ticks) => ticks.map((tick) => (tick == null ? "" : tick < 0 ? `-${figure(-tick)}` : figure(tick)));
  return { ...text, values, grid: lines, ticks: { ...lines, size: 4 }, ...more };
}

export const leftAxis = (label, more) => axis(label, { size: 66, space: 28, ...more });
export const bottomAxis = (label, more) => axis(label, { size: 24, space: 60, ...more });

/** Ticks at the powers of ten, and between them if there are few. */
export function logAxis() {
  const splits = (plot, number, least, most) => {
    const digits = most / least > 200 ? [1] : most / least > 20 ? [1, 3] : most / least > 4 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
    const powers = Array.from({ length: Math.ceil(Math.log10(most / least)) + 2 }, (_, i) => Math.floor(Math.log10(least)) + i);
    return powers.flatMap((power) => digits.map((digit) => +`${digit}e${power}`)).filter((tick) => tick >= 0.999 * least && tick <= most);
  };
  return { splits, filter: (plot, ticks) => ticks };
}

export function timeAxis(start, end) {
  const values = (plot, ticks, number, space, step) => ticks.map((tick) => utc(tick).slice(...(step >= 86400 ? [5, 10] : step < 60 ? [11] : end - start > 86400 ? [5, 16] : [11, 16])));
  const days = [...new Set([start, end].map((time) => utc(time).slice(0, 10)))];
  return bottomAxis(`Time (UTC), ${days.join(" to ")}`, { values, space: 90 });
}

/** A scale from zero, or a log one. Zeros lie on a log axis's floor. */
export function amountScale(values, log, most = Math.max(0, ...values)) {
  if (!log) return { range: [0, 1.05 * most || 1] };
  const least = Math.min(most || 1, ...values.filter((value) => value > 0));
  const floor = 0.7 * least;
  return { distr: 3, range: [floor, Math.max(1.2 * most, 10 * floor)], clamp: () => floor };
}

/** Draws within the plotting area, in its own units. */
export function painter(paint) {
  return (plot) => {
    const { ctx, bbox } = plot;
    ctx.save();
    ctx.beginPath();
    ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
    ctx.clip();
    paint(ctx, (x) => plot.valToPos(x, "x", true), (y) => plot.valToPos(y, "y", true));
    ctx.restore();
  };
}
