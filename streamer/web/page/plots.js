// The plots of the water. Each takes its chart, what the API gave, and the view: {shown, log, unit, zoom, levels}.
import { amountScale, axis, bottomAxis, leftAxis, logAxis, painter, timeAxis } from "./chart.js";
import { colour, dash, ramp, swatch, themed, viridis } from "./colours.js";
import { duration, el, figure, utc } from "./dom.js";

const NO_DEPTH = "These frames have no depth. Send depth_m or pressure_dbar with them, as a VPR's CTD does.";
// The time plots leave the same room on the right, so that they line up.
const RIGHT = 62;

/** The points in drawing order: each stretch is carried to its ends, with a null where data are missing. */
function timeline({ points, step_s }) {
  const apart = (a, b) => !a || !b || b.start - a.end > step_s / 2;
  const places = points.flatMap((point, i) => [
    ...(apart(points[i - 1], point) ? [[point.start, point]] : []),
    [(point.start + point.end) / 2, point],
    ...(apart(point, points[i + 1]) ? [[point.end, point], [point.end + 1e-3, null]] : []),
  ]);
  places.sort((a, b) => a[0] - b[0]);
  return [places.map(([time]) => time), places.map(([, point]) => point)];
}

/** A line and a band for each class. `rows(name)` lists [value, low, high]. */
function banded(shown, x, rows) {
  const [series, bands, data] = [[{}], [], [x]];
  for (const name of shown) {
    const edge = { stroke: "transparent", width: 0.01, points: { show: false } };
    series.push({ stroke: colour(name), width: 2, dash: dash(name, shown), points: { show: false } }, edge, { ...edge });
    bands.push({ series: [series.length - 1, series.length - 2], fill: `${colour(name)}2b` });
    data.push(...[0, 1, 2].map((column) => rows(name).map((row) => row?.[column] ?? null)));
  }
  const values = data.filter((_, column) => column % 3 === 1).flat();
  // A sliver of water has a huge upper bound, which must not flatten the rest.
  const most = Math.min(Math.max(0, ...data.slice(1).flat()), 1.35 * Math.max(0, ...values) || Infinity);
  return { series, bands, data, values, most };
}

const reading = (name, shown, [value, low, high]) => [swatch(name, shown), `${name}: ${figure(value)} (${figure(low)} to ${figure(high)})`];

export function abundance(chart, series, { shown, log, unit, zoom, levels }) {
  if (!series.points.some((point) => point.volume_ml)) {
    const reason = series.points.at(-1)?.reason;
    return chart.empty(reason ? `No concentration: ${reason}.` : "No frames in this stretch yet. Counts appear here as they arrive.");
  }
  const [times, points] = timeline(series);
  const row = (point, name) => (point?.classes[name]?.per_litre_95 ? [point.classes[name].per_litre, ...point.classes[name].per_litre_95] : null);
  const { data, values, most, ...lines } = banded(shown, times, (name) => points.map((point) => row(point, name)));
  const swaps = series.points.filter((point, i) => i && point.model !== series.points[i - 1].model);
  const marks = painter((ctx, x, y) => {
    Object.assign(ctx, { fillStyle: themed("soft"), font: `${12 * devicePixelRatio}px system-ui`, textAlign: "right", textBaseline: "top" });
    for (const { start } of swaps) {
      ctx.fillRect(x(start), 0, devicePixelRatio, ctx.canvas.height);
      ctx.fillText("new model ", x(start), y(most));
    }
    ctx.textBaseline = "bottom";
    for (const [name, level] of levels) {
      ctx.fillStyle = colour(name);
      for (let left = 0; left < ctx.canvas.width; left += 8) ctx.fillRect(left, Math.round(y(level)), 3, 1);
      ctx.fillText("alert level ", x(series.end), y(level));
    }
  });
  const selected = (plot) => plot.select.width > 4 && zoom(...[0, plot.select.width].map((px) => plot.posToVal(plot.select.left + px, "x")));
  chart.show(`${duration(series.step_s)} steps, with 95% intervals. Drag to zoom`, {
    ...lines,
    padding: [8, RIGHT, 0, 0],
    scales: { x: { range: [series.start, series.end] }, y: amountScale(values, log, most) },
    axes: [timeAxis(series.start, series.end), leftAxis(`Objects ${unit}`, log ? logAxis() : {})],
    cursor: { drag: { x: true, y: false, setScale: false } },
    hooks: { draw: [marks], setSelect: [selected] },
    tip(plot) {
      const time = plot.posToVal(plot.cursor.left, "x");
      const point = series.points.find(({ start, end }) => start <= time && time < end);
      if (!point) return ["No data"];
      const water = `${utc(point.start)} UTC, ${figure(point.volume_ml)} mL`;
      return [water, ...shown.filter((name) => row(point, name)).map((name) => reading(name, shown, row(point, name)))];
    },
  }, data);
}

export function water(chart, series) {
  const names = [...new Set(series.points.flatMap((point) => Object.keys(point.sensors)))].sort();
  const kinds = [[/temp/i, "Temperature (°C)", themed("ink")], [/^(tsg_)?sal/i, "Salinity (PSU)", themed("soft")]]
    .map(([pattern, label, stroke]) => ({ name: names.find((name) => pattern.test(name)), label, stroke }))
    .filter(({ name }) => name);
  if (!kinds.length) return chart.empty("No temperature or salinity. Connect a thermosalinograph with --tsg, or send them in sensors.");
  const [times, points] = timeline(series);
  const data = [times, ...kinds.map(({ name }) => points.map((point) => point?.sensors[name] ?? null))];
  const values = (plot, ticks) => ticks.map((tick) => +tick.toFixed(3));
  const range = (plot, low, high) => [low - 0.1 * (high - low) - 0.01, high + 0.1 * (high - low) + 0.01];
  chart.show(kinds.length > 1 ? "salinity is dashed" : "", {
    padding: [8, kinds.length > 1 ? 0 : RIGHT, 0, 0],
    series: [{}, ...kinds.map(({ stroke }, i) => ({ stroke, scale: `y${i}`, width: 1.6, dash: i ? [6, 4] : undefined, points: { show: false } }))],
    scales: { x: { range: [series.start, series.end] }, y0: { range }, y1: { range } },
    axes: [
      timeAxis(series.start, series.end),
      ...kinds.map(({ label, stroke }, i) => leftAxis(label, { scale: `y${i}`, stroke, values, ...(i && { side: 1, size: RIGHT - 17, grid: { show: false } }) })),
    ],
    tip: ({ cursor }) => cursor.idx != null && kinds.map(({ label }, i) => `${label}: ${data[i + 1][cursor.idx]?.toFixed(2) ?? "no data"}`),
  }, data);
}

export function profile(chart, depth, { shown, log, unit }) {
  if (!depth.bin_m) return chart.empty(NO_DEPTH);
  const names = shown.filter((name) => Object.hasOwn(depth.profiles, name));
  const bins = Object.values(depth.profiles)[0].per_litre.map((_, bin) => depth.top_m + bin * depth.bin_m);
  const rows = (name) => bins.map((_, bin) => ["per_litre", "low", "high"].map((key) => depth.profiles[name][key][bin]));
  // Each bin is drawn over its middle half, so that one alone still shows.
  const places = bins.flatMap((top) => [0.4, 0.6].map((share) => top + share * depth.bin_m));
  const { data, values, most, ...lines } = banded(names, places, (name) => rows(name).flatMap((row) => [row, row]));
  chart.show(`${depth.bin_m} m bins, raw counts`, {
    ...lines,
    scales: { x: { time: false, ori: 1, dir: -1, range: [bins[0], bins.at(-1) + depth.bin_m] }, y: { ori: 0, dir: 1, ...amountScale(values, log, most) } },
    axes: [leftAxis("Depth (m)", { side: 3, size: 36 }), bottomAxis(`Objects ${unit}`, { side: 2, ...(log && logAxis()) })],
    cursor: { x: false },
    tip({ cursor }) {
      const bin = Math.floor(cursor.idx / 2);
      return cursor.idx != null && [`${bins[bin]} to ${bins[bin] + depth.bin_m} m`, ...names.map((name) => reading(name, shown, rows(name)[bin]))];
    },
  }, data);
}

/** Colours for concentrations, and the key to them. The top fiftieth share the last colour. */
function shading(name, values, { log, unit }) {
  const known = values.filter((value) => value != null).sort((a, b) => a - b);
  const most = known[Math.floor(0.98 * known.length)] || known.at(-1) || 1;
  const least = log ? Math.min(most / 10, known.find((value) => value > 0) ?? most) : 0;
  const shade = (value) => viridis(log ? Math.log(value / least) / Math.log(most / least) : value / most);
  return [shade, [el("span", `${name || "all objects"}: ${figure(least)}`, ramp(), `${figure(most)} ${unit}`)]];
}

export function section(chart, depth, series, view) {
  if (!depth.bin_m) return chart.empty(NO_DEPTH);
  const { start, step_s, per_litre: columns, of } = depth.section;
  const [shade, key] = shading(of, columns.flat(), view);
  const cells = painter((ctx, x, y) => columns.forEach((column, step) => column.forEach((value, bin) => {
    if (value == null) return;
    const [left, right] = [step, step + 1].map((edge) => Math.round(x(start + edge * step_s)));
    const [top, bottom] = [bin, bin + 1].map((edge) => Math.round(y(depth.top_m + edge * depth.bin_m)));
    ctx.fillStyle = shade(value);
    ctx.fillRect(left, top, right - left, bottom - top);
  })));
  chart.show(key, {
    padding: [8, RIGHT, 0, 0],
    series: [{}, {}],
    scales: { x: { range: [series.start, series.end] }, y: { dir: -1, range: [depth.top_m, depth.top_m + columns[0].length * depth.bin_m] } },
    axes: [timeAxis(series.start, series.end), leftAxis("Depth (m)")],
    hooks: { draw: [cells] },
    tip(plot) {
      const [time, metres] = [plot.posToVal(plot.cursor.left, "x"), plot.posToVal(plot.cursor.top, "y")];
      const value = columns[Math.floor((time - start) / step_s)]?.[Math.floor((metres - depth.top_m) / depth.bin_m)];
      return [`${utc(time)} UTC, ${metres.toFixed(0)} m`, value == null ? "No water analysed" : `${figure(value)} ${view.unit}`];
    },
  }, [[series.start, series.end], [null, null]]);
}

export function track(chart, series, view) {
  const fixes = series.points.filter((point) => point.lat != null);
  if (!fixes.length) return chart.empty("No position. Connect the ship's GPS with --nmea.");
  const [name] = view.shown;
  const values = fixes.map((point) => (name === undefined ? point : point.classes[name])?.per_litre);
  const [shade, key] = shading(name, values, view);
  // Longitudes run on past 180°, so that a track across it stays in one piece.
  const lons = fixes.reduce((all, { lon }) => [...all, lon + 360 * Math.round(((all.at(-1) ?? lon) - lon) / 360)], []);
  const lats = fixes.map((point) => point.lat);
  const [[lon, lonSpan], [lat, latSpan]] = [lons, lats].map((all) => [(Math.max(...all) + Math.min(...all)) / 2, Math.max(...all) - Math.min(...all)]);
  // A mile is as long across as it is up.
  const aspect = (chart.size().width - 90) / (chart.size().height - 50) / Math.max(Math.cos((lat * Math.PI) / 180), 0.05);
  const half = 0.58 * Math.max(latSpan, lonSpan / aspect, 1e-3);
  const degrees = (signs, wrap) => (plot, ticks, number, space, step) =>
    ticks.map(wrap).map((tick) => `${Math.abs(tick).toFixed(Math.max(0, Math.ceil(-Math.log10(step) - 1e-6)))}°${signs[+(tick < 0)]}`);
  const incrs = [-4, -3, -2, -1, 0, 1].flatMap((power) => [1, 2, 5].map((digit) => +`${digit}e${power}`));
  const dots = painter((ctx, x, y) => values.forEach((value, i) => {
    const latest = i === values.length - 1;
    ctx.beginPath();
    ctx.arc(x(lons[i]), y(lats[i]), (latest ? 7 : 4.5) * devicePixelRatio, 0, 2 * Math.PI);
    Object.assign(ctx, { fillStyle: value == null ? "transparent" : shade(value), strokeStyle: themed(latest ? "ink" : "soft") });
    ctx.lineWidth = (latest ? 2 : 0.4) * devicePixelRatio;
    ctx.fill();
    ctx.stroke();
  }));
  const across = [lon - half * aspect, lon + half * aspect];
  chart.show(key, {
    series: [{}, {}],
    scales: { x: { time: false, range: across }, y: { range: [lat - half, lat + half] } },
    axes: [
      bottomAxis("Longitude", { incrs, space: 66, values: degrees("EW", (tick) => ((((tick + 180) % 360) + 360) % 360) - 180) }),
      axis("Latitude", { incrs, size: 74, space: 30, values: degrees("NS", (tick) => tick) }),
    ],
    hooks: { draw: [dots] },
  }, [across, [null, null]]);
}

export function spectra(chart, totals, { shown }) {
  const names = shown.filter((name) => totals.classes[name]?.size_spectrum);
  if (!names.length) return chart.empty(totals.objects ? "No sizes for the chosen classes. Sizes need the pixel size, --um-per-px." : "Sizes appear with the first objects.");
  const bin = ([from]) => Math.round(3 * Math.log2(from));
  const counts = names.map((name) => new Map(totals.classes[name].size_spectrum.map((size) => [bin(size), size[2]])));
  const used = counts.flatMap((sizes) => [...sizes.keys()]);
  const bins = Array.from({ length: Math.max(...used) - Math.min(...used) + 3 }, (_, i) => Math.min(...used) - 1 + i);
  const sizes = bins.map((index) => 2 ** ((index + 0.5) / 3));
  const columns = counts.map((found) => bins.map((index) => found.get(index) ?? 0));
  chart.show("raw counts; each bin doubles the volume", {
    series: [{}, ...names.map((name) => ({ stroke: colour(name), width: 2, dash: dash(name, shown), points: { show: false } }))],
    scales: { x: { time: false, distr: 3, range: [sizes[0], sizes.at(-1)] }, y: amountScale(columns.flat(), true) },
    axes: [bottomAxis("Equivalent diameter (µm)", logAxis()), leftAxis("Objects in a bin", logAxis())],
  }, [sizes, ...columns]);
}
