// Files that are chosen, dropped anywhere on the page, or pasted.

export function takeFiles(take) {
  const input = document.getElementById("files");
  for (const button of document.querySelectorAll(".open")) button.onclick = () => input.click();
  input.onchange = () => {
    take([...input.files]);
    input.value = "";
  };
  addEventListener("paste", event => take([...event.clipboardData.files]));

  const highlight = isOn => document.body.classList.toggle("dropping", isOn);
  addEventListener("dragover", event => {
    event.preventDefault();
    highlight(event.dataTransfer.types.includes("Files"));
  });
  addEventListener("dragleave", event => event.relatedTarget || highlight(false));
  addEventListener("drop", event => {
    event.preventDefault();
    highlight(false);
    take([...event.dataTransfer.files]);
  });
}

// Why a file cannot be sent, or null. A folder looks like a file until it is read.
export async function obstacle(file) {
  const most = Number(document.getElementById("files").dataset.mostBytes);
  if (file.size > most) return `${file.name} is larger than the page's limit of ${most / 1e6} MB.`;
  const unreadable = `${file.name} cannot be read. If it is a folder, drop the pictures that are in it.`;
  return file.slice(0, 1).arrayBuffer().then(() => null, () => unreadable);
}
