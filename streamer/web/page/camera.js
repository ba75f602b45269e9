// The Camera page: the latest frame, with what was counted and what was left out.
import { get } from "./api.js";
import { $, el, fill, micrometres, utc } from "./dom.js";
import { status } from "./health.js";
import { roundLength } from "./parts.js";

const LEAST_WIDTH = 1400;
let held = false;

async function draw(frame) {
  const image = el("img", { src: frame.picture });
  await image.decode();
  // Drawn larger than a small frame, so that the writing stays sharp.
  const zoom = Math.max(LEAST_WIDTH, image.naturalWidth) / Math.max(frame.width, frame.height);
  const canvas = Object.assign($("#frame"), { width: zoom * frame.width, height: zoom * frame.height });
  const ctx = canvas.getContext("2d");
  ctx.drawImage(image, 0, 0, canvas.width, canvas.height);
  Object.assign(ctx, { font: "19px system-ui", lineWidth: 2, textBaseline: "top" });
  const write = (text, x, y, colour) => {
    const width = ctx.measureText(text).width + 8;
    const [left, top] = [Math.max(0, Math.min(x, canvas.width - width)), Math.max(0, y - 25)];
    ctx.fillStyle = "#000b";
    ctx.fillRect(left, top, width, 24);
    ctx.fillStyle = colour;
    ctx.fillText(text, left + 4, top + 3);
  };
  for (const box of frame.boxes) {
    const [x, y, width, height] = [box.x, box.y, box.width, box.height].map((pixels) => zoom * pixels);
    ctx.strokeStyle = box.left_out ? "#ee7424" : "#56b4e9";
    ctx.setLineDash(box.left_out ? [7, 5] : []);
    ctx.strokeRect(x - 4, y - 4, width + 8, height + 8);
    write([box.left_out?.replaceAll("_", " ") ?? box.counted_as, box.focus?.toFixed(2)].join(" ").trim(), x - 5, y - 4, ctx.strokeStyle);
  }
  if (!frame.um_per_px) return;
  const um = roundLength((frame.width * frame.um_per_px) / 6);
  write(micrometres(um), 20, canvas.height - 26, "#fff");
  ctx.fillRect(20, canvas.height - 24, (zoom * um) / frame.um_per_px, 5);
}

export async function refresh() {
  if (held) return;
  const menu = $("#camera-source");
  const { sources, latest } = await get("frame", { source: menu.value || null });
  fill(menu, sources, () => sources.map((source) => new Option(source, source)));
  menu.hidden = sources.length < 2;
  $("#frame").hidden = !latest;
  const reason = status.live ? "No frame to show. Either nothing is arriving, or the instrument sends its own crops and not whole frames." : "Frames are not stored, so they show only while the daemon runs.";
  Object.assign($("#no-frame"), { hidden: Boolean(latest), textContent: reason });
  const left = latest?.boxes.filter((box) => box.left_out).length;
  const facts = latest && {
    Run: `${latest.source} / ${latest.run}`,
    Frame: `${latest.frame}, field ${latest.field}`,
    Time: `${utc(latest.time)} UTC`,
    Size: `${latest.width} × ${latest.height} pixels`,
    Objects: `${latest.boxes.length - left} counted, ${left} left out`,
    Threshold: `${latest.threshold} of 255 grey levels`,
    "Least focus": latest.min_focus ?? "none",
    "Least size": latest.min_size_um ? micrometres(latest.min_size_um) : "none",
  };
  $("#frame-facts").replaceChildren(...Object.entries(facts ?? {}).flatMap(([name, value]) => [el("dt", name), el("dd", value)]));
  if (latest) await draw(latest);
}

$("#hold").onclick = ({ target }) => {
  held = !held;
  target.textContent = held ? "Go on" : "Hold";
};
