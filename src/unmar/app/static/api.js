// The server, as app/page/routes.py describes it. The session lasts as long as the tab.

sessionStorage.session ??= crypto.randomUUID();
const base = `/sessions/${sessionStorage.session}`;

export const GONE = "unmar is no longer running. Start it again with “unmar serve”.";

async function ask(method, path, body) {
  const response = await fetch(base + path, {method, body}).catch(() => {
    throw new Error(GONE);
  });
  if (!response.ok) throw new Error(await response.text());
  return response.status === 204 ? null : response.json();
}

export const address = id => name => `${base}/items/${id}/shown/${name}`;
export const upload = file => ask("POST", `/items?name=${encodeURIComponent(file.name)}`, file);
export const details = id => ask("GET", `/items/${id}`);
export const remove = id => ask("DELETE", `/items/${id}`);
export const start = (id, settings) => ask("PUT", `/items/${id}/job`, JSON.stringify(settings));
export const stop = id => ask("DELETE", `/items/${id}/job`);

// Resolves to the name of the file, once the browser has been handed it.
export async function download(request) {
  const {download, name} = await ask("POST", "/downloads", JSON.stringify(request));
  const href = `${base}/downloads/${download}/${encodeURIComponent(name)}`;
  Object.assign(document.createElement("a"), {href, download: name}).click();
  return name;
}

// The server stops this tab's work when the stream closes, as it does when the page is left.
export function listen(onItems, onLoss) {
  let stream;
  const open = () => {
    stream = new EventSource(`${base}/events`);
    stream.onmessage = event => onItems(JSON.parse(event.data));
    stream.onerror = onLoss;
  };
  addEventListener("pagehide", () => stream.close());
  addEventListener("pageshow", event => event.persisted && open());
  open();
}
