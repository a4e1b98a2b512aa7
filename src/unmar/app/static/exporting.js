// The dialog that downloads results. Each picture is {item, draft, details}, as in page.js.

import * as api from "./api.js";
import {same} from "./draft.js";

const $ = id => document.getElementById(id);

export function openExport(picture, pictures) {
  const {result} = picture.details, finished = pictures.filter(other => other.item.version);
  const {strength, settings} = picture.draft, waiting = pictures.length - finished.length;
  $("exported-with").textContent = [
    `Made with ${result.madeWith}${strength < 1 ? `, at ${Math.round(100 * strength)}% strength` : ""}.`,
    same(settings, result.settings) ? "" : "Your latest changes are not in it: restore again first.",
  ].join(" ");
  $("exported-with").classList.toggle("stale", !same(settings, result.settings));

  const chosen = $("format").dataset.chosen;
  $("format").replaceChildren(...result.formats.map(
    ({label, suffix}) => new Option(label, suffix, false, suffix === chosen)));
  const describe = () => {
    const {suffix, lost} = result.formats[$("format").selectedIndex];
    const {width, height} = picture.details.frames[0];
    const loss = lost.length ? ` This format has no place for its ${lost.join(", ")}.` : "";
    $("file").textContent = `${result.stem}${suffix}, ${width} × ${height} px, at full depth.${loss}`;
  };
  $("format").onchange = () => {
    $("format").dataset.chosen = $("format").value;
    describe();
  };
  describe();

  $("download").onclick = () => download([picture]);
  $("download-all").onclick = () => download(finished);
  $("download-all").hidden = finished.length < 2;
  $("download-all").textContent = waiting
    ? `Download the ${finished.length} restored as ZIP`
    : `Download all ${finished.length} as ZIP`;
  $("extras").replaceChildren(...result.extras.map(({what, file, title, words}) => {
    const row = $("extra").content.cloneNode(true), button = row.querySelector("button");
    row.querySelector("b").textContent = title;
    row.querySelector(".words").textContent = words;
    row.querySelector(".faint").textContent = file;
    button.setAttribute("aria-label", `Download ${title.toLowerCase()}`);
    button.onclick = () => download([picture], what);
    return row;
  }));
  $("export-status").textContent = "";
  $("close").onclick = () => $("exporting").close();
  $("exporting").showModal();
}

async function download(pictures, what = "picture") {
  const status = $("export-status");
  if (status.className === "busy") return;
  const say = (className, textContent) => Object.assign(status, {className, textContent});
  say("busy", "Preparing the file…");
  try {
    const name = await api.download({
      what,
      strengths: Object.fromEntries(pictures.map(({item, draft}) => [item.id, draft.strength])),
      // Until a format is chosen, each picture of a batch keeps its own.
      suffix: pictures.length > 1 && $("format").dataset.chosen !== $("format").value ? null : $("format").value,
      strip_metadata: $("strip-metadata").checked,
    });
    say("", `Downloaded ${name}.`);
  } catch (error) {
    say("failed", error.message);
  }
}
