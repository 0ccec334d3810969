// Keeps what is too wide for a phone or for paper from being cut off.
"use strict";

const smallScreen = matchMedia("screen and (max-width: 60rem)");
const printing = matchMedia("print");
const PRINTED_COLUMNS = 12; // the most that shrink to a page's width and stay legible
const PRINTED_PIXELS = 540; // the width of a completion on A4, with wide margins
const scrollers = [...document.querySelectorAll("figure.table .scroll")];

// A stacked table shows each row as a block of labelled figures.
function stackTables(isTooWide) {
  for (const scroller of scrollers) scroller.classList.remove("stacked");
  for (const scroller of scrollers.filter(isTooWide)) scroller.classList.add("stacked");
}

// Browsers do not wrap MathML. A wide formula is broken between its terms, or if one term is too wide, shown as source.
function fitFormulas(roomFor) {
  const formulas = [...document.querySelectorAll(".formula")];
  for (const formula of formulas) formula.classList.remove("wrapped", "too-wide");
  const remedies = formulas.map((formula) => {
    const widths = [...formula.querySelectorAll("math > *")].map((term) => term.getBoundingClientRect().width);
    if (Math.max(...widths) > roomFor(formula)) return "too-wide";
    return formula.querySelector("math").getBoundingClientRect().width > roomFor(formula) && "wrapped";
  });
  formulas.forEach((formula, at) => remedies[at] && formula.classList.add(remedies[at]));
}

// Paper cannot be measured from here, so this goes by the usual sizes.
function fitToPaper() {
  stackTables((scroller) => scroller.querySelectorAll("thead th").length > PRINTED_COLUMNS);
  fitFormulas(() => PRINTED_PIXELS);
}

function fit() {
  if (printing.matches) return fitToPaper();
  stackTables((scroller) => smallScreen.matches && scroller.scrollWidth > scroller.clientWidth);
  const PADDING = 26; // of a prompt's box
  fitFormulas((formula) => (smallScreen.matches ? formula.closest(".text, p").clientWidth - PADDING : Infinity));
}

for (const scroller of scrollers) {
  const headings = [...scroller.querySelectorAll("thead th")].map((heading) => heading.textContent);
  for (const cell of scroller.querySelectorAll("td")) cell.dataset.label = headings[cell.cellIndex];
}
fit();
let fittedWidth = innerWidth;
addEventListener("resize", () => {
  if (innerWidth !== fittedWidth) fit(); // a phone's height changes as it scrolls
  fittedWidth = innerWidth;
});
addEventListener("toggle", fit, true);
addEventListener("beforeprint", fitToPaper);
addEventListener("afterprint", fit);
printing.addEventListener("change", fit);
if (byId("problem")) new MutationObserver(fit).observe(byId("problem"), { childList: true, subtree: true });
