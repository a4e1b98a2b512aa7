// Strokes and the marked area, drawn over the viewer. Places are shares of the picture.

const SMALLEST_AREA = 8;

const rounded = share => Number(share.toFixed(5));

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// Strokes that the result has already repaired are left out unless the brush is in hand.
export function drawMarks(viewer, {strokes, region}, repaired = []) {
  if (!viewer.frame) return;
  const {width, height} = viewer.frame, svg = viewer.part("marks");
  const done = new Set(repaired.map(stroke => JSON.stringify(stroke)));
  const lines = strokes.filter(stroke => !done.has(JSON.stringify(stroke))).map(stroke => {
    const points = [stroke.points[0], ...stroke.points].map(([x, y]) => [x * width, y * height]);
    return shape("polyline", {points: points.join(" "), "stroke-width": stroke.width * width});
  });
  const painted = shape("g", {class: "strokes"});
  painted.append(...lines);
  svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
  svg.replaceChildren(painted);
  if (region) {
    const [left, top, right, bottom] = region;
    const box = {x: left * width, y: top * height, width: (right - left) * width, height: (bottom - top) * height};
    svg.append(shape("rect", {...box, class: "shade"}), shape("rect", box));
  }
}

// Each tool is given the settings so far, and `finish(changes)`. `size` is in screen pixels.
export const tools = {
  brush(viewer, settings, start, finish, size) {
    const stroke = {width: Math.min(rounded(size / viewer.width), 2), points: []};
    const changes = {strokes: [...settings.strokes, stroke]};
    const move = ({x, y}) => {
      stroke.points.push([x, y].map(share => rounded(clamp(share, -1, 2))));
      drawMarks(viewer, {...settings, ...changes});
    };
    move(start);
    return {move, end: () => finish(changes), cancel: () => finish({})};
  },

  box(viewer, settings, start, finish) {
    let region = null;
    const move = ({x, y}) => {
      const edges = [Math.min(x, start.x), Math.min(y, start.y), Math.max(x, start.x), Math.max(y, start.y)];
      const [left, top, right, bottom] = edges.map(share => rounded(clamp(share, 0, 1)));
      const side = Math.min((right - left) * viewer.frame.width, (bottom - top) * viewer.frame.height);
      region = side < SMALLEST_AREA ? null : [left, top, right, bottom];
      drawMarks(viewer, {...settings, region});
    };
    return {move, end: () => finish(region ? {region} : {}), cancel: () => finish({})};
  },
};
