// The before/after viewer of the page and the reports. Its markup is in templates/parts.html.
// This and gestures.js are plain scripts, not modules, so that a report can hold them as they are.

const ZOOMS = [1 / 16, 1 / 8, 1 / 4, 1 / 3, 1 / 2, 2 / 3, 1, 2, 3, 4, 6, 8, 12, 16, 32];
const LARGEST_FIT = 8, KEY_PAN = 60;

const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

class Viewer {
  #frames = [];
  #address = null;
  #preview = null;
  #tool = null;
  #strength = 1;
  #page = 0;
  // Screen pixels for each pixel of the picture, or null to fit it. `centre` is in shares of it.
  #zoom = null;
  #centre = {x: 0.5, y: 0.5};
  #split = 0.5;
  #wantsMap = false;

  // Unless `takesWheel`, the wheel scrolls the document until the picture has been clicked.
  constructor(root, {takesWheel = false} = {}) {
    this.root = root;
    this.part = name => root.querySelector(`.${name}`);
    this.stage = this.part("frame");
    this.pager = this.part("pager input");
    followGestures(this.stage, {
      begin: (place, event) => this.#begin(place, event),
      pinch: (ratio, centre, last) => {
        this.#pan(centre.x - last.x, centre.y - last.y);
        this.zoomTo(this.zoom * ratio, centre);
      },
    });
    this.stage.addEventListener("wheel", event => {
      if (!(takesWheel || event.ctrlKey || this.stage.matches(":focus-within"))) return;
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : event.ctrlKey ? 5 : 1);
      this.zoomTo(this.zoom * 2 ** clamp(-pixels / 300, -0.5, 0.5), placeIn(this.stage, event));
    }, {passive: false});
    this.stage.addEventListener("dblclick", event => {
      const closer = this.#fit < 1 ? 1 : Math.ceil(2 * this.#fit);
      if (!this.#tool) this.zoomTo(this.#zoom ? null : closer, placeIn(this.stage, event));
    });
    this.stage.addEventListener("keydown", event => this.#press(event));
    for (const button of root.querySelectorAll("[data-zoom]")) {
      button.addEventListener("click", () => this.#step(button.dataset.zoom));
    }
    this.part("overlay").addEventListener("click", () => {
      this.#wantsMap = !this.#wantsMap;
      this.#draw();
    });
    this.pager.addEventListener("input", () => this.#turnTo(this.pager.valueAsNumber));
    this.part("opacity").addEventListener("input", () => this.#draw());
    this.part("after").addEventListener("load", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe(this.stage);
    addEventListener("pageshow", () => this.#draw());
  }

  // `address` turns a picture's name into its address. Another subject gets a fresh view.
  show(frames, address, isSameSubject = false) {
    if (!isSameSubject) {
      for (const image of this.stage.querySelectorAll("img")) image.removeAttribute("src");
      [this.#page, this.#zoom, this.#split, this.#wantsMap] = [0, null, 0.5, false];
      this.#preview = null;
    } else if (this.#zoom && this.frame && frames[this.#page]) {
      this.#zoom *= this.frame.width / frames[this.#page].width;
    }
    [this.#frames, this.#address] = [frames, address];
    this.root.hidden = !frames.length;
    this.#turnTo(this.#page);
  }

  get frame() { return this.#frames[this.#page]; }

  get zoom() { return this.#zoom ?? this.#fit; }

  // The picture's width on the screen, in CSS pixels.
  get width() { return this.#box.width; }

  set strength(share) {
    this.#strength = share;
    this.#draw();
  }

  // A function like `begin` of followGestures, whose places are shares of the picture; or null.
  set tool(tool) {
    this.#tool = tool;
    this.#draw();
  }

  // A restored part of the first page: {picture, box}, or null. The view moves to a first one.
  set preview(preview) {
    if (preview?.picture === this.#preview?.picture || !this.frame) return;
    this.#preview = preview;
    if (preview) {
      const [left, top, right, bottom] = preview.box, image = this.part("preview");
      const shares = {left, top, width: right - left, height: bottom - top};
      for (const [name, share] of Object.entries(shares)) image.style[name] = `${100 * share}%`;
      image.src = this.#address(preview.picture);
      if (!this.#zoom && !this.#tool && !this.frame.after && this.#fit < 1) {
        [this.#zoom, this.#centre] = [1, {x: (left + right) / 2, y: (top + bottom) / 2}];
      }
    }
    this.#draw();
  }

  // The point of the picture under `place` stays there.
  zoomTo(zoom, place = {x: this.stage.clientWidth / 2, y: this.stage.clientHeight / 2}) {
    const point = this.#pointAt(place);
    const bounded = zoom && clamp(zoom, Math.min(this.#fit, 1), ZOOMS.at(-1));
    this.#zoom = bounded === this.#fit ? null : bounded;
    const moved = this.#pointAt(place);
    this.#centre = {x: this.#centre.x + point.x - moved.x, y: this.#centre.y + point.y - moved.y};
    this.#draw();
  }

  get #fit() {
    const {clientWidth, clientHeight} = this.stage, {width, height} = this.frame;
    const zoom = devicePixelRatio * Math.min(clientWidth / width, clientHeight / height);
    return Math.min(zoom, LARGEST_FIT) || 1;
  }

  get #box() {
    const [width, height] = [this.frame.width, this.frame.height]
      .map(side => side * this.zoom / devicePixelRatio);
    const x = this.stage.clientWidth / 2 - this.#centre.x * width;
    return {x, y: this.stage.clientHeight / 2 - this.#centre.y * height, width, height};
  }

  // The margins between the stage and the picture, which are 0 where the picture overflows.
  get #margins() {
    const {x, y, width, height} = this.#box, {clientWidth, clientHeight} = this.stage;
    const gaps = [y, clientWidth - x - width, clientHeight - y - height, x];
    const [top, right, bottom, left] = gaps.map(gap => Math.max(gap, 0));
    return {top, right, bottom, left, between: clientWidth - left - right};
  }

  #pointAt(place) {
    const {x, y, width, height} = this.#box;
    return {x: (place.x - x) / width, y: (place.y - y) / height};
  }

  #begin(place, event) {
    if (this.#tool && event.button === 0) {
      const drag = this.#tool(this.#pointAt(place));
      return {...drag, move: place => drag.move(this.#pointAt(place))};
    }
    if (event.target !== this.part("divider") && this.root.matches(".zoomed")) {
      return {move: (place, last) => this.#pan(place.x - last.x, place.y - last.y)};
    }
    return {move: ({x}) => this.#divide((x - this.#margins.left) / this.#margins.between)};
  }

  #pan(right, down) {
    const {width, height} = this.#box;
    this.#centre = {x: this.#centre.x - right / width, y: this.#centre.y - down / height};
    this.#draw();
  }

  #divide(share) {
    this.#split = clamp(share, 0, 1);
    this.#draw();
  }

  #step(how) {
    const larger = ZOOMS.find(zoom => zoom > 1.05 * this.zoom) ?? ZOOMS.at(-1);
    const smaller = ZOOMS.findLast(zoom => zoom < this.zoom / 1.05) ?? this.#fit;
    this.zoomTo({in: larger, out: smaller, fit: null, actual: 1}[how]);
  }

  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const pans = event.target !== this.part("divider") && this.root.matches(".zoomed");
    const arrow = (right, down) => () => pans
      ? this.#pan(-KEY_PAN * right, -KEY_PAN * down)
      : this.#divide(this.#split + 0.02 * (right - down));
    const turn = pages => this.#frames.length > 1 && (() => this.#turnTo(this.#page + pages));
    const how = {"+": "in", "=": "in", "-": "out", 0: "fit", 1: "actual"}[event.key];
    const action = how ? () => this.#step(how) : {
      ArrowLeft: arrow(-1, 0), ArrowRight: arrow(1, 0), ArrowUp: arrow(0, -1), ArrowDown: arrow(0, 1),
      Home: () => this.#divide(0), End: () => this.#divide(1), PageUp: turn(-1), PageDown: turn(1),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  #turnTo(page) {
    this.#page = clamp(page, 0, Math.max(this.#frames.length - 1, 0));
    if (!this.frame) return;
    const {before, after, uncertainty, label, notes, width, height} = this.frame;
    const pictures = {before, base: before, after, map: uncertainty?.picture, "scale img": uncertainty?.bar};
    for (const [part, name] of Object.entries(pictures)) {
      const image = this.part(part);
      if (!name) image.removeAttribute("src");
      else if (image.getAttribute("src") !== this.#address(name)) image.src = this.#address(name);
    }
    const words = uncertainty ? [`Likely error, in ${uncertainty.unit}`, ...uncertainty.ticks] : [];
    this.root.querySelectorAll(".scale span").forEach((span, n) => span.textContent = words[n] ?? "");
    this.part("pager span").textContent = label;
    this.part("notes").textContent = notes.join(" ");
    this.part("size").textContent = `${width} × ${height} px`;
    this.root.style.setProperty("--aspect", width / height);
    this.#draw();
  }

  // Everything that is shown follows from the fields, so controls and picture cannot disagree.
  #draw() {
    if (!this.frame) return;
    const {clientWidth, clientHeight} = this.stage, {width, height} = this.#box;
    const held = (share, half) => half >= 0.5 ? 0.5 : clamp(share, half, 1 - half);
    this.#centre = {
      x: held(this.#centre.x, clientWidth / width / 2),
      y: held(this.#centre.y, clientHeight / height / 2),
    };
    const {x, y} = this.#box, {between, ...margins} = this.#margins;
    const lengths = {x, y, w: width, h: height, split: margins.left + this.#split * between, ...margins};
    const style = this.stage.style, isLoaded = this.part("after").naturalWidth > 0;
    for (const [name, length] of Object.entries(lengths)) style.setProperty(`--${name}`, `${length}px`);
    style.setProperty("--strength", isLoaded ? this.#strength : 0);
    style.setProperty("--opacity", this.part("opacity").value / 100);

    const hasMap = Boolean(this.frame.uncertainty), isMapped = hasMap && this.#wantsMap;
    const hasPreview = Boolean(this.#preview) && this.#page === 0;
    const classes = {
      compares: Boolean(this.frame.after) || hasPreview,
      zoomed: width > clientWidth + 1 || height > clientHeight + 1,
      crisp: Number.isInteger(this.zoom) || this.zoom > 4,
      drawing: Boolean(this.#tool),
      weak: this.#strength < 1,
      mapped: isMapped,
      "has-map": hasMap,
    };
    for (const [name, isOn] of Object.entries(classes)) this.root.classList.toggle(name, isOn);
    this.part("preview").hidden = !hasPreview;
    this.part("after-pane figcaption").textContent = hasPreview ? "Preview in the box" : "After";
    this.part("readout").textContent = `${Math.round(100 * this.zoom)}%`;
    this.part("divider").setAttribute("aria-valuenow", Math.round(100 * this.#split));
    this.part("overlay").hidden = !hasMap;
    this.part("overlay").setAttribute("aria-pressed", isMapped);
    this.part("pager").hidden = this.#frames.length < 2;
    Object.assign(this.pager, {max: this.#frames.length - 1, value: this.#page});
  }
}
