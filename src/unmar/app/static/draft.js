// One picture's controls as they stand, which may be ahead of its result. They survive a reload.

// As in app/page/settings.py, and in its order.
export const AUTOMATIC = Object.freeze({
  kinds: [], only: false, scale: 1, denoise_brightness: 1, denoise_colour: 1, region: null, strokes: [],
});

export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

export class Draft {
  #key;
  #history = [];
  #run = null;

  constructor(id) {
    this.#key = `draft ${id}`;
    Object.assign(this, {settings: AUTOMATIC, strength: 1}, JSON.parse(sessionStorage.getItem(this.#key)));
  }

  get canUndo() { return this.#history.length > 0; }

  // Changes that `merge`, such as the steps of one slider, are undone together.
  change(changes, {merges = false} = {}) {
    const settings = {...this.settings, ...changes};
    if (same(settings, this.settings)) return;
    const run = merges ? Object.keys(changes).join() : null;
    if (!run || run !== this.#run) this.#history.push(this.settings);
    this.#run = run;
    this.#keep({settings});
  }

  undo() {
    this.#run = null;
    if (this.canUndo) this.#keep({settings: this.#history.pop()});
  }

  blend(strength) { this.#keep({strength}); }

  // Ticking adds to what was `found`. Unticking one of those leaves only what is ticked.
  tick(ticked, found) {
    const only = found.some(kind => !ticked.includes(kind));
    const stated = this.settings.only ? [] : this.settings.kinds;
    this.change({only, kinds: ticked.filter(kind => only || stated.includes(kind) || !found.includes(kind))});
  }

  forget() { sessionStorage.removeItem(this.#key); }

  #keep(changes) {
    Object.assign(this, changes);
    sessionStorage.setItem(this.#key, JSON.stringify(this));
  }
}
