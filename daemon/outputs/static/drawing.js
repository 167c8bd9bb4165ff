// Drawing zones and masks, starting from those in the site file. page.js calls it.
"use strict";
const drawing = { stored: null, storedFor: null, shapes: [], corners: [] };
const onSensor = () => $("kind").value === "sensor";

async function loadShapes() {
  const id = status?.reference?.id;
  if (!id || !$("drawing").open || drawing.storedFor === id) return;
  const dropped = drawing.storedFor && (drawing.shapes.length || drawing.corners.length);
  Object.assign(drawing, { stored: null, shapes: [], corners: [] });
  $("yaml").value = "";
  const stored = await (await get("shapes.json")).json();
  const zones = Object.entries(stored.zones.polygons).map(([label, points]) => ({ kind: "zone", label, points }));
  const masks = Object.entries(stored.masks).flatMap(([kind, all]) => all.map((points) => ({ kind, label: "", points })));
  Object.assign(drawing, { stored, storedFor: id, shapes: [...zones, ...masks] });
  $("tapped").textContent = dropped ? "The reference picture has changed, so the drawing starts again from the site file."
    : stored.withheld ? "The site file's zones were drawn on another picture, and are left out here." : "";
  writeYaml();
}

// Masks are shares of the picture, and zones are its pixels.
function inPixels({ kind, points }, size) {
  return kind === "zone" ? points : points.map((point) => point.map((share, axis) => share * size[axis] - 0.5));
}

// JSON values are YAML too.
function writeYaml() {
  const text = (value) => JSON.stringify(value), { polygons, points, ...others } = drawing.stored.zones;
  const of = (kind) => drawing.shapes.filter((shape) => shape.kind === kind);
  const block = (name, lines, empty) => lines.length ? [`  ${name}:`, ...lines.map((line) => `    ${line}`)] : empty;
  $("yaml").value = [
    "zones:",
    ...Object.entries(others).map(([name, value]) => `  ${name}: ${text(value)}`),
    ...block("polygons", of("zone").map((zone) => `${text(zone.label)}: ${text(zone.points)}`), ["  polygons: {}"]),
    ...block("points", Object.entries(points).map(([name, point]) => `${text(name)}: ${text(point)}`), []),
    "masks:",
    ...["scene", "include", "sensor"].flatMap((kind) => block(kind, of(kind).map((mask) => `- ${text(mask.points)}`), [`  ${kind}: []`])),
    "",
  ].join("\n");
  drawStage();
}

function startDrawing() {
  $("overlay").addEventListener("click", (event) => {
    if (!$("drawing").open || !drawing.stored) return;
    const box = $("stage").getBoundingClientRect(), size = stageSize();
    const shares = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    drawing.corners.push(shares.map((share, axis) => Math.min(size[axis] - 1, Math.max(0, Math.round(share * size[axis] - 0.5)))));
    $("tapped").textContent = `Last tap: ${drawing.corners.at(-1)}. This shape is not in the text until it is finished.`;
    drawStage();
  });
  $("finish").addEventListener("click", () => {
    if (drawing.corners.length < 3) return void ($("tapped").textContent = "A shape needs three corners or more.");
    const kind = $("kind").value, size = stageSize(), { shapes, corners, stored } = drawing;
    const taken = [...shapes.map((shape) => shape.label), ...Object.keys({ ...stored.zones.points, ...stored.zones.pictures })];
    let label = kind === "zone" ? $("zone-name").value || "zone" : "";
    while (label && taken.includes(label)) label += "-2";
    const shares = corners.map((point) => point.map((value, axis) => Number(((value + 0.5) / size[axis]).toFixed(4))));
    shapes.push({ kind, label, points: kind === "zone" ? corners : shares });
    drawing.corners = [];
    $("tapped").textContent = "";
    $("zone-name").value = `zone-${shapes.length + 1}`;
    writeYaml();
  });
  $("undo").addEventListener("click", () => { (drawing.corners.length ? drawing.corners : drawing.shapes).pop(); writeYaml(); });
  $("copy").addEventListener("click", () => {
    $("yaml").select(); // the newer clipboard API needs https
    $("tapped").textContent = document.execCommand("copy") ? "Copied." : "It is selected; copy it by hand.";
  });
  $("kind").addEventListener("change", () => { drawing.corners = []; drawStage(); });
  $("drawing").addEventListener("toggle", drawStage);
}
