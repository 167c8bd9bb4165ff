// Users' text only ever reaches the page through textContent and value.
"use strict";
const $ = (id) => document.getElementById(id);
const FLAGS = {
  dirty_lens: "The lens looks wet or dirty. Wipe it if this lasts.",
  rolling_shutter: "Vibration is bending the picture. Stiffen the mount.",
  low_coverage: "Only part of the view matches. Something may be parked in front.",
};
let status = null, anchorsShown = "", blinkOn = false, corners = [];
const shapes = [];

function element(tag, attributes = {}, text = "") {
  const drawn = ["circle", "polygon", "path", "text"].includes(tag);
  const made = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function mode() {
  if (!$("drawing").open) return $("mode").value;
  return $("kind").value === "sensor" ? "live" : "reference";
}

function stageSize() {
  const result = status?.result;
  return (mode() === "reference" ? result?.reference_size : result?.size ?? result?.reference_size) ?? [16, 9];
}

// A positive x_px means that the camera points right of the reference, so the way back is left.
function aimSteps({ drift, error_px, reference_size }) {
  const least = Math.max(1, error_px), steps = [];
  if (Math.abs(drift.x_px) > least) steps.push(`${drift.x_px > 0 ? "← Pan left" : "→ Pan right"} ${Math.abs(drift.x_px).toFixed(0)} px`);
  if (Math.abs(drift.y_px) > least) steps.push(`${drift.y_px > 0 ? "↑ Tilt up" : "↓ Tilt down"} ${Math.abs(drift.y_px).toFixed(0)} px`);
  if (Math.abs(drift.roll_deg) * Math.PI / 360 * reference_size[0] > least) {
    steps.push(`${drift.roll_deg > 0 ? "↺ Roll anticlockwise" : "↻ Roll clockwise"} ${Math.abs(drift.roll_deg).toFixed(1)}°, seen from behind`);
  }
  return steps.length ? steps : ["It is on its mark."];
}

function arrow(drift, [width, height]) {
  const length = Math.hypot(drift.x_px, drift.y_px), reach = Math.min(height / 3, Math.max(length, width / 20));
  const turn = Math.atan2(-drift.y_px, -drift.x_px) * 180 / Math.PI, head = width / 60;
  const d = `M0 0H${reach}l${-head} ${-head / 2}m0 ${head}L${reach} 0`;
  return element("path", { class: "arrow", d, transform: `translate(${width / 2} ${height / 2}) rotate(${turn})` });
}

function drawStage() {
  const [width, height] = stageSize(), result = status?.result, shown = mode(), marks = [];
  const reference = shown === "reference" || (shown === "blink" && blinkOn);
  $("reference").style.opacity = shown === "blend" ? 0.5 : Number(reference);
  $("showing").textContent = shown === "blend" ? "both" : reference ? "reference" : result?.size ? "live" : "no picture";
  $("stage").style.aspectRatio = `${width} / ${height}`;
  $("overlay").setAttribute("viewBox", `-0.5 -0.5 ${width} ${height}`);
  const outline = (points, name) => marks.push(
    element("polygon", { class: "shape", points: points.join(" ") }),
    element("text", { x: points[0][0], y: points[0][1] - width / 150, "font-size": width / 40 }, name),
  );
  if ($("drawing").open) {
    for (const shape of shapes) if ((shape.kind === "sensor") === (shown === "live")) outline(shape.points, shape.label);
    if (corners.length) outline(corners, "");
    for (const [cx, cy] of corners) marks.push(element("circle", { class: "shape", cx, cy, r: width / 200 }));
  } else if (result && shown !== "reference") {
    for (const [cx, cy, trust] of $("landmarks").checked ? status.landmarks : []) {
      marks.push(element("circle", { cx, cy, r: width / 260, fill: trust > 0.4 ? "#35ff7a" : trust > 0 ? "#ffb020" : "#ff4040" }));
    }
    for (const [name, points] of Object.entries(result.zones ?? {})) outline(points, name);
    if (result.drift && Math.hypot(result.drift.x_px, result.drift.y_px) > 1) marks.push(arrow(result.drift, [width, height]));
  }
  $("overlay").replaceChildren(...marks);
}

function drawTrail() {
  const span = Math.max(1, -(status.trail[0]?.[0] ?? 0)), limit = status.drift_limit_px;
  const top = 1.1 * Math.max(limit, ...status.trail.map(([, px]) => px ?? 0)), y = (px) => 135 - 130 * px / top;
  const d = status.trail.map(([at, px], index) =>
    px === null ? "" : `${status.trail[index - 1]?.[1] == null ? "M" : "L"}${600 + 600 * at / span} ${y(px)}h0`).join("");
  $("trail").replaceChildren(element("path", { class: "limit TRACK_LOST", d: `M0 ${y(limit)}H600` }), element("path", { class: "accent", d }));
  const age = span < 120 ? `${span.toFixed(0)} s` : span < 7200 ? `${(span / 60).toFixed(0)} min` : `${(span / 3600).toFixed(0)} h`;
  $("span").textContent = `last ${age}; dashed: the limit, ${limit} px`;
}

function drawAnchors(referenceId) {
  const key = JSON.stringify([referenceId, status.anchors]);
  if (key === anchorsShown) return;
  anchorsShown = key;
  if (referenceId && $("reference").dataset.id !== referenceId) {
    $("reference").dataset.id = referenceId;
    $("reference").src = `reference.jpg?${referenceId}`;
  }
  $("anchors").replaceChildren(...status.anchors.map((anchor) => {
    const card = element("figure", { class: anchor.active ? "active" : "" });
    const tie = anchor.error_px === null ? "not tied in" : `tied within ${anchor.error_px.toFixed(2)} px`;
    card.append(
      element("img", { src: `anchors/${anchor.id}.jpg?${referenceId}`, alt: `Anchor ${anchor.id}` }),
      element("figcaption", {}, `${anchor.id}: ${anchor.reason.replace("_", " ")}\n${anchor.created?.slice(0, 10) ?? ""}\n${tie}`),
    );
    return card;
  }));
}

function say(state, label, why) {
  $("status").className = `badge ${state}`;
  $("status").textContent = label;
  $("why").textContent = why;
  $("why").hidden = !why;
}

function drawFigures() {
  const result = status.result, held = result?.H;
  document.title = $("name").textContent = status.name;
  const advice = status.why ?? result.flags.map((flag) => FLAGS[flag] ?? "").join(" ").trim();
  say(result?.status ?? "", result?.status ?? "waiting", advice);
  $("drift").textContent = held ? `${result.drift.max_px.toFixed(1)} px` : "–";
  $("error").textContent = held ? `${result.error_px.toFixed(2)} px` : "–";
  $("valid").textContent = held ? `${(100 * result.valid_ratio).toFixed(0)}%` : "–";
  $("epoch").textContent = result?.reference_id ? `reference ${result.reference_id}, epoch ${result.epoch}` : "";
  const steps = held ? aimSteps(result) : ["Not known. Choose blend, and line the two pictures up by eye."];
  $("aim").replaceChildren(...steps.map((step) => element("li", {}, step)));
}

function writeYaml() {
  const list = (points) => JSON.stringify(points).replaceAll(",", ", "), lines = [];
  const zones = shapes.filter((shape) => shape.kind === "zone"), masks = shapes.filter((shape) => shape.kind !== "zone");
  if (zones.length) lines.push("zones:", `  reference_id: "${status.result.reference_id}"`, "  polygons:");
  for (const zone of zones) lines.push(`    ${JSON.stringify(zone.label)}: ${list(zone.points)}`);
  if (masks.length) lines.push("masks:");
  for (const kind of new Set(masks.map((mask) => mask.kind))) {
    lines.push(`  ${kind}:`);
    for (const { points, size } of masks.filter((mask) => mask.kind === kind)) {
      lines.push(`    - ${list(points.map((point) => point.map((value, axis) => Number(((value + 0.5) / size[axis]).toFixed(4)))))}`);
    }
  }
  $("yaml").value = lines.join("\n");
  drawStage();
}

$("overlay").addEventListener("click", (event) => {
  if (!$("drawing").open || !status?.result?.reference_id) return;
  const box = $("stage").getBoundingClientRect(), size = stageSize();
  const shares = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  corners.push(shares.map((share, axis) => Math.min(size[axis] - 1, Math.max(0, Math.round(share * size[axis] - 0.5)))));
  $("tapped").textContent = `Last tap: ${corners.at(-1)}.`;
  drawStage();
});
$("finish").addEventListener("click", () => {
  if (corners.length < 3) return void ($("tapped").textContent = "A shape needs three corners or more.");
  const kind = $("kind").value;
  let label = kind === "zone" ? $("zone-name").value || "zone" : kind;
  while (kind === "zone" && shapes.some((shape) => shape.label === label)) label += "-2";
  shapes.push({ kind, label, points: corners, size: stageSize() });
  corners = [];
  $("zone-name").value = `zone-${shapes.length + 1}`;
  writeYaml();
});
$("undo").addEventListener("click", () => { (corners.length ? corners : shapes).pop(); writeYaml(); });
$("kind").addEventListener("change", () => { corners = []; drawStage(); });
for (const id of ["mode", "landmarks"]) $(id).addEventListener("change", drawStage);
$("drawing").addEventListener("toggle", drawStage);
setInterval(() => { blinkOn = !blinkOn; if (mode() === "blink") drawStage(); }, 600);

async function refresh() {
  const get = (path) => fetch(`${location.origin}${location.pathname}${path}`, { signal: AbortSignal.timeout(15000) });
  try {
    if (!document.hidden) {
      const [described, picture] = await Promise.all([get("status.json"), get("preview.jpg")]), old = $("frame").src;
      status = await described.json();
      if (picture.ok) $("frame").src = URL.createObjectURL(await picture.blob());
      else $("frame").removeAttribute("src");
      URL.revokeObjectURL(old);
      drawFigures(); drawStage(); drawTrail(); drawAnchors(status.result?.reference_id);
    }
  } catch {
    say("TRACK_LOST", "offline", "The daemon does not answer. What is shown is old.");
  }
  setTimeout(refresh, 700);
}
refresh();
