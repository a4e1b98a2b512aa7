// Drags and pinches from any mouse, pen or fingers. Places are relative to the element.
//
// `begin(place, event)` returns what a drag does: {move(place, last), end(), cancel()}, each
// optional. A second finger cancels that, and calls `pinch(ratio, centre, lastCentre)` instead.
function followGestures(element, {begin, pinch}) {
  const places = new Map();
  let drag = null;

  const centre = ([a, b]) => ({x: (a.x + b.x) / 2, y: (a.y + b.y) / 2});
  const spread = ([a, b]) => Math.hypot(a.x - b.x, a.y - b.y) || 1;

  element.addEventListener("pointerdown", event => {
    if (event.button > 1) return;
    element.setPointerCapture(event.pointerId);
    places.set(event.pointerId, placeIn(element, event));
    drag?.cancel?.();
    drag = places.size === 1 ? begin(placeIn(element, event), event) : null;
  });
  element.addEventListener("pointermove", event => {
    const last = places.get(event.pointerId), before = [...places.values()];
    if (!last) return;
    places.set(event.pointerId, placeIn(element, event));
    const now = [...places.values()];
    if (now.length === 1) drag?.move?.(now[0], last);
    else pinch(spread(now) / spread(before), centre(now), centre(before));
  });
  for (const [type, ending] of [["pointerup", "end"], ["pointercancel", "cancel"]]) {
    element.addEventListener(type, event => {
      if (!places.delete(event.pointerId)) return;
      drag?.[ending]?.();
      drag = null;
    });
  }
}

function placeIn(element, event) {
  const box = element.getBoundingClientRect();
  return {x: event.clientX - box.left, y: event.clientY - box.top};
}
