// What the other scripts share. Text reaches the page only as text nodes, through `element`.
"use strict";

const byId = (id) => document.getElementById(id);
const settings = JSON.parse(byId("settings").textContent);
const dataOf = (figure) => JSON.parse(figure.querySelector("script").textContent);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Children may be nodes, strings or lists of them. Those that are false, null or empty are skipped.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

function titleOf(figure) {
  return [figure.dataset.subject, figure.querySelector("h3").textContent].filter(Boolean).join(": ");
}

function download(figure, extension, text) {
  const name = titleOf(figure).toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "");
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  element("a", { href, download: `${name.slice(-100)}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
