// Users' text only ever reaches the page through textContent and value.
"use strict";
const $ = (id) => document.getElementById(id);
const get = (path, seconds = 20) => fetch(`${location.origin}${location.pathname}${path}`, { signal: AbortSignal.timeout(1000 * seconds) });
const now = () => Date.now() / 1000;
const SILENT_S = 8, SLOW_S = 2;
let status = null, heardAt = 0, answering = true, picturedAt = null, referenceShown = null, anchorsShown = "", verdictShown = "", blinkOn = false;

function element(tag, attributes = {}, text = "") {
  const drawn = ["circle", "polygon", "path", "text"].includes(tag);
  const made = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function duration(seconds) {
  const [unit, length] = [["days", 86400], ["hours", 3600], ["min", 60]].find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.round(seconds / length)} ${unit}`;
}

const mode = () => !$("drawing").open ? $("mode").value : onSensor() ? "live" : "reference";
const stageSize = () => (mode() === "reference" ? null : status?.result?.size) ?? status?.reference?.size ?? [16, 9];

function arrow(drift, [width, height]) {
  const length = Math.hypot(drift.x_px, drift.y_px), reach = Math.min(height / 3, Math.max(length, width / 20));
  const turn = Math.atan2(-drift.y_px, -drift.x_px) * 180 / Math.PI, head = width / 60;
  const d = `M0 0H${reach}l${-head} ${-head / 2}m0 ${head}L${reach} 0`;
  return element("path", { class: "arrow", d, transform: `translate(${width / 2} ${height / 2}) rotate(${turn})` });
}

function drawStage() {
  const size = stageSize(), [width, height] = size, result = status?.result, shown = mode(), marks = [];
  const reference = shown === "reference" || (shown === "blink" && blinkOn), loaded = referenceShown && referenceShown === status?.reference?.id;
  $("reference").style.opacity = !loaded ? 0 : shown === "blend" ? 0.5 : Number(reference);
  $("frame").style.opacity = Number(!reference);
  const latest = picturedAt === null ? "no picture" : `picture from ${duration(now() - picturedAt)} ago`;
  const other = loaded ? "reference" : "reference (not loaded yet)";
  $("showing").textContent = shown === "blend" ? `${other} and ${latest}` : reference ? other : latest;
  $("stage").classList.toggle("stale", now() - picturedAt > 2 * status?.old_after_s);
  $("stage").style.setProperty("--aspect", width / height);
  $("mode").parentNode.hidden = $("drawing").open;
  $("overlay").setAttribute("viewBox", `-0.5 -0.5 ${width} ${height}`);
  $("spots-key").hidden = !$("landmarks").checked;
  const dot = ([cx, cy]) => marks.push(element("circle", { class: "shape", cx, cy, r: width / 200 }));
  const outline = (points, name) => {
    if (points.length === 1) dot(points[0]);
    marks.push(
      element("polygon", { class: "shape", points: points.join(" ") }),
      element("text", { x: points[0][0], y: points[0][1] - width / 150, "font-size": width / 40 }, name),
    );
  };
  if ($("drawing").open) {
    for (const shape of drawing.shapes) if ((shape.kind === "sensor") === onSensor()) outline(inPixels(shape, size), shape.label);
    if (drawing.corners.length) outline(drawing.corners, "");
    drawing.corners.forEach(dot);
  } else if (result && !reference) {
    for (const [cx, cy, trust] of $("landmarks").checked ? status.landmarks : []) {
      marks.push(element("circle", { cx, cy, r: width / 260, fill: trust > 0.4 ? "#35ff7a" : trust > 0 ? "#ffb020" : "#ff4040" }));
    }
    for (const [name, points] of Object.entries(result.zones ?? {})) outline(points, name);
    if (result.drift && Math.hypot(result.drift.x_px, result.drift.y_px) > 1) marks.push(arrow(result.drift, size));
  }
  $("overlay").replaceChildren(...marks);
}

function drawTrail() {
  const span = Math.max(1, -(status.trail[0]?.[0] ?? 0)), limit = status.drift_limit_px;
  const top = 1.1 * Math.max(limit, ...status.trail.map(([, px]) => px ?? 0)), y = (px) => 135 - 130 * px / top;
  const waits = status.trail.map(([at], index) => at - status.trail[index - 1]?.[0]);
  const gap = 5 * waits.slice(1).sort((one, other) => one - other)[waits.length >> 1];
  const d = status.trail.map(([at, px], index) =>
    px === null ? "" : `${status.trail[index - 1]?.[1] == null || waits[index] > gap ? "M" : "L"}${600 + 600 * at / span} ${y(px)}h0`).join("");
  $("trail").replaceChildren(element("path", { class: "limit faint", d: `M0 ${y(limit)}H600` }), element("path", { class: "accent", d }));
  $("span").textContent = `over ${duration(span)}; the dashes are at ${limit} px`;
}

function drawAnchors() {
  const key = JSON.stringify([status.reference, status.anchors]);
  if (key === anchorsShown || !$("kept").open) return;
  anchorsShown = key;
  $("anchors").replaceChildren(...status.anchors.map((anchor) => {
    const card = element("figure", { class: anchor.active ? "active" : "" });
    const tie = anchor.error_px === null ? "place not known" : `placed within ${anchor.error_px.toFixed(2)} px`;
    card.append(
      element("img", { src: `anchors/${anchor.id}.jpg?${status.reference.id}`, alt: "" }),
      element("figcaption", {}, `${anchor.created?.slice(0, 10) ?? ""}${anchor.active ? ", in use" : ""}\n${tie}`),
    );
    return card;
  }));
}

function drawFigures() {
  const result = status.result, held = result?.H;
  document.title = $("name").textContent = status.name;
  $("drift").textContent = held ? `${result.drift.max_px.toFixed(1)} px` : "–";
  $("error").textContent = held ? `${result.warp.error_px.toFixed(2)} px` : "–";
  $("valid").textContent = held ? `${(100 * result.valid_ratio).toFixed(0)}%` : "–";
  $("re-aim").hidden = !status.way_back.length;
  $("aim").replaceChildren(...status.way_back.map((step) => element("li", {}, step)));
  const byMatrix = held && result.flags.includes("lens") ? ` A program that uses only the matrix H may be ${result.error_px.toFixed(0)} px out.` : "";
  $("lens").textContent = status.lens + byMatrix;
  const names = Object.keys(result?.zones ?? {});
  $("zones").hidden = !names.length;
  $("zone-rows").replaceChildren(...names.map((name) => {
    const row = element("tr"), share = `${(100 * result.zone_in_view[name]).toFixed(0)}%`;
    const cells = [name, status.zone_stats[name]?.gcc?.toFixed(3) ?? "–", share, `${result.zone_error_px[name].toFixed(2)} px`];
    row.append(...cells.map((cell) => element("td", {}, cell)));
    return row;
  }));
}

// An answer that has grown old is never shown as the present state.
function drawVerdict() {
  const silent = !answering || (status && now() - heardAt > SILENT_S + 20), age = (status?.age_s ?? 0) + now() - heardAt;
  if (!status && !silent) return;
  const old = silent || age > Math.max(status.old_after_s, SILENT_S);
  const lastly = status ? `The last picture is from ${duration(age)} ago. Then: ${status.verdict.headline}.` : "";
  const verdict = !old ? status.verdict : { level: "bad", headline: silent ? "framedrift does not answer" : "No recent picture", advice: lastly };
  document.body.classList.toggle("old", old);
  $("age").textContent = !status ? "No answer" : old ? `Old: this is from ${duration(age)} ago` : `As of ${duration(age)} ago`;
  $("verdict").className = `verdict ${verdict.level}`;
  if (JSON.stringify(verdict) === verdictShown) return;
  verdictShown = JSON.stringify(verdict);
  $("headline").textContent = verdict.headline;
  $("advice").replaceChildren(...verdict.advice.split("`").map((part, index) => element(index % 2 ? "code" : "span", {}, part)));
}

async function show(image, reply) {
  const old = image.src;
  image.src = URL.createObjectURL(await reply.blob());
  URL.revokeObjectURL(old);
}

async function refreshStatus() {
  try {
    status = await (await get("status.json")).json();
    [heardAt, answering] = [now(), true];
  } catch {
    answering = false;
  }
  if (status) { drawFigures(); drawTrail(); drawAnchors(); }
  drawVerdict();
  await loadShapes();
}

// It starts small, and grows only on a link that has shown itself quick.
let slow = true;
async function refreshPictures() {
  if (!status) return;
  if (status.reference && referenceShown !== status.reference.id && mode() !== "live") {
    const reply = await get("small-reference.jpg", 120);
    if (reply.ok) { await show($("reference"), reply); referenceShown = reply.headers.get("X-Framedrift-Reference"); }
  }
  const started = now(), reply = await get(slow ? "small.jpg" : "preview.jpg", 60);
  if (reply.ok) await show($("frame"), reply);
  else $("frame").removeAttribute("src");
  picturedAt = reply.ok ? started - Number(reply.headers.get("X-Framedrift-Age")) : null;
  slow = now() - started > (slow ? SLOW_S / 8 : SLOW_S);
  drawStage();
}

async function repeat(refresh) {
  const started = now();
  if (!document.hidden) await refresh().catch(() => {});
  setTimeout(repeat, Math.min(5000, 700 + 1000 * (now() - started)), refresh);
}

startDrawing();
for (const id of ["mode", "landmarks"]) $(id).addEventListener("change", drawStage);
setInterval(() => { blinkOn = !blinkOn; drawVerdict(); drawStage(); }, 600);
repeat(refreshStatus);
repeat(refreshPictures);
