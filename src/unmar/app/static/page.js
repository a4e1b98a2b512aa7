// The page. Each picture has the server's `item` and `details`, and the user's `draft`.
// Whatever changes one of them calls `render`, which derives all that is shown.

import * as api from "./api.js";
import {AUTOMATIC, Draft, same} from "./draft.js";
import {openExport} from "./exporting.js";
import {drawMarks, tools} from "./marks.js";
import {obstacle, takeFiles} from "./opening.js";

const HINTS = {
  brush: "Paint over scratches, dust or holes, then restore again.",
  box: "Drag a box around the blurred subject, then restore again. Only that area will change.",
};

const $ = id => document.getElementById(id);
const viewer = new Viewer(document.querySelector(".viewer"), {takesWheel: true});
const controls = $("controls").elements, pictures = new Map();
let chosen = sessionStorage.chosen, tool = null, isDrawing = false, shown = {};
let uploads = Promise.resolve();

const current = () => pictures.get(chosen) ?? pictures.values().next().value;

function warn(message) {
  const text = $("alert").firstChild;
  if ($("alert").hidden) text.textContent = "";
  if (!text.textContent.includes(message)) text.textContent += ` ${message}`;
  $("alert").hidden = false;
}

function choose(id) {
  sessionStorage.chosen = chosen = id;
  tool = null;
  render();
}

function receive(items) {
  if ($("alert").textContent.includes(api.GONE)) $("alert").hidden = true;
  for (const [id, picture] of pictures) {
    if (items.some(item => item.id === id)) continue;
    picture.tile.remove();
    picture.draft.forget();
    pictures.delete(id);
  }
  for (const item of items) {
    if (!pictures.has(item.id)) pictures.set(item.id, {draft: new Draft(item.id), tile: addTile(item.id)});
    const picture = pictures.get(item.id), edition = `${item.isRead} ${item.version}`;
    picture.item = item;
    if (picture.edition === edition) continue;
    picture.edition = edition;
    api.details(item.id).then(details => {
      if (picture.edition !== edition) return;
      Object.assign(picture, {details, asked: details.asked, loaded: edition});
      render();
    }, error => pictures.has(item.id) && warn(error.message));
  }
  render();
}

function addTile(id) {
  const tile = $("tile").content.firstElementChild.cloneNode(true);
  tile.firstChild.onclick = () => choose(id);
  return $("strip").appendChild(tile);
}

// A word for the strip, which is also the status bar's class, and a sentence for the bar.
function condition({item, draft, details, asked, edition, loaded}) {
  const result = details?.result;
  if (item.progress) {
    const {task, share} = item.progress, changed = asked && !same(draft.settings, asked);
    const words = task ? `${task}… ${share ? `${Math.round(100 * share)}%` : ""}` : "Waiting for its turn…";
    return [task ? "working" : "waiting", changed ? `${words} Your latest changes are not in it.` : words];
  }
  if (item.error && (!item.isRead || same(draft.settings, asked))) return ["failed", item.error];
  if (!item.isRead || loaded !== edition) return ["opening", "Opening…"];
  if (!result) return ["stopped", "Stopped. This picture has not been restored."];
  if (same(draft.settings, result.settings)) return ["done", `Made with ${result.madeWith}.`];
  return ["outdated", `Out of date: this result was made with ${result.madeWith}.`];
}

const those = (...words) => [...pictures.values()].filter(picture => words.includes(condition(picture)[0]));

function render() {
  const picture = current();
  document.body.classList.toggle("empty", !picture);
  for (const other of pictures.values()) renderTile(other, other === picture);
  $("name").textContent = picture?.item.name ?? "";
  $("export").disabled = !picture?.details?.result;
  $("stop-all").hidden = those("working", "waiting").length < 2;
  $("restore-all").hidden = those("stopped").length < 2;
  if (!picture) return;
  renderStatus(picture);
  renderViewer(picture);
  renderControls(picture);
}

function renderTile(picture, isChosen) {
  const {item, tile} = picture, [word] = condition(picture), [image, name, state] = tile.firstChild.children;
  const source = item.thumbnail && api.address(item.id)(item.thumbnail);
  if (source && image.getAttribute("src") !== source) image.src = source;
  tile.firstChild.title = name.textContent = item.name;
  tile.className = state.textContent = word;
  tile.firstChild.setAttribute("aria-current", isChosen);
}

function renderStatus(picture) {
  const {item, draft, details, asked} = picture, [word, sentence] = condition(picture);
  const [text, stop, restore, bar] = $("status").children, isBusy = Boolean(item.progress);
  $("status").className = word;
  if (text.textContent !== sentence) text.textContent = sentence;
  stop.hidden = bar.hidden = !isBusy;
  if (item.progress?.share) bar.value = item.progress.share;
  else bar.removeAttribute("value");
  // It keeps its place while it is disabled, so that a double click cannot land on Stop.
  restore.hidden = !item.isRead;
  restore.disabled = isBusy ? !asked || same(draft.settings, asked) : ["done", "opening"].includes(word);
  restore.textContent = details?.result ? "Restore again" : "Restore";
}

function renderViewer({item, draft, details}) {
  const result = details?.result;
  if (shown.id !== item.id || shown.details !== details) {
    if (shown.id !== item.id) tool = null;
    viewer.show(details?.frames ?? [], api.address(item.id), shown.id === item.id);
    // The server's templates have escaped all text in this.
    $("findings").innerHTML = result?.findings ?? "";
    shown = {id: item.id, details};
  }
  viewer.strength = draft.strength;
  viewer.preview = item.preview;
  viewer.tool = tool && (start => {
    isDrawing = true;
    return tools[tool](viewer, draft.settings, start, changes => {
      isDrawing = false;
      draft.change(changes);
      render();
    }, controls.brush.valueAsNumber);
  });
  if (!isDrawing) drawMarks(viewer, draft.settings, tool === "brush" ? [] : result?.settings.strokes);
}

function renderControls({item, draft, details}) {
  const {settings} = draft;
  $("controls").hidden = $("reset").hidden = !item.isRead;
  $("controls").classList.toggle("measurement", !item.isPhoto);
  for (const box of controls.kinds) {
    const isFound = item.found.includes(box.value);
    box.checked = settings.kinds.includes(box.value) || (isFound && !settings.only);
    box.nextElementSibling.hidden = !isFound;
  }
  controls.scale.value = settings.scale;
  const {denoise_brightness, denoise_colour} = settings;
  for (const [name, share] of Object.entries({strength: draft.strength, denoise_brightness, denoise_colour})) {
    const slider = controls[name];
    slider.value = Math.round(100 * share);
    slider.previousElementSibling.value = `${slider.value}%`;
  }
  controls.strength.disabled = !details?.result;
  for (const button of document.querySelectorAll("[data-tool]")) {
    button.setAttribute("aria-pressed", button.dataset.tool === tool);
  }
  $("hint").textContent = HINTS[tool] ?? "";
  controls.brush.parentElement.hidden = tool !== "brush";
  controls.brush.previousElementSibling.value = `${controls.brush.value} px`;
  $("state-blur").hidden = !details?.result?.isBlurUncertain || settings.only || settings.kinds.includes("blur");
  $("undo").disabled = !draft.canUndo;
  $("clear-strokes").hidden = !settings.strokes.length;
  $("clear-area").hidden = !settings.region;
  $("soft-part").hidden = Boolean(settings.region) || !details?.result?.softPart;
  $("reset").disabled = same(settings, AUTOMATIC) && draft.strength === 1;
}

const actions = {
  async restore(picture) {
    [picture.asked, tool] = [picture.draft.settings, null];
    await api.start(picture.item.id, picture.asked);
  },
  stop: ({item}) => api.stop(item.id),
  async "stop-all"() {
    for (const picture of those("working", "waiting").reverse()) await actions.stop(picture);
  },
  async "restore-all"() {
    for (const picture of those("stopped")) await actions.restore(picture);
  },
  remove: ({item}) => api.remove(item.id),
  export: picture => openExport(picture, [...pictures.values()]),
  undo: ({draft}) => draft.undo(),
  reset({draft}) {
    draft.change(AUTOMATIC);
    draft.blend(1);
  },
  "state-blur": ({draft}) => draft.change({kinds: ["blur", ...draft.settings.kinds]}),
  "clear-strokes": ({draft}) => draft.change({strokes: []}),
  "clear-area": ({draft}) => draft.change({region: null}),
  "soft-part": ({draft, details}) => draft.change({region: details.result.softPart}),
};
for (const [id, action] of Object.entries(actions)) {
  $(id).onclick = () => {
    action(current())?.catch(error => warn(error.message));
    render();
  };
}

for (const button of document.querySelectorAll("[data-tool]")) {
  button.onclick = () => {
    tool = tool === button.dataset.tool ? null : button.dataset.tool;
    render();
  };
}

$("controls").oninput = ({target: {name, value}}) => {
  const {item, draft} = current();
  const ticked = [...controls.kinds].filter(box => box.checked).map(box => box.value);
  if (name === "strength") draft.blend(value / 100);
  else if (name === "kinds") draft.tick(ticked, item.found);
  else if (name === "scale") draft.change({scale: Number(value)});
  else if (name in AUTOMATIC) draft.change({[name]: value / 100}, {merges: true});
  render();
};
$("controls").onsubmit = event => event.preventDefault();
$("alert").lastChild.onclick = () => $("alert").hidden = true;

addEventListener("keydown", event => {
  if (!current() || $("exporting").open || isDrawing) return;
  if (event.key === "Escape") tool = null;
  else if (event.key === "z" && (event.ctrlKey || event.metaKey)) current().draft.undo();
  else return;
  render();
});

takeFiles(files => files.forEach((file, number) => {
  uploads = uploads.then(async () => {
    const why = await obstacle(file);
    if (why) return warn(why);
    const id = await api.upload(file);
    if (number === 0) choose(id);
  }).catch(error => warn(error.message));
}));

api.listen(receive, () => warn(api.GONE));
