const {frames, strength, pictures} = JSON.parse(document.getElementById("contents").textContent);
const viewer = new Viewer(document.querySelector(".viewer"));
viewer.strength = strength;
viewer.show(frames, name => pictures[name]);
