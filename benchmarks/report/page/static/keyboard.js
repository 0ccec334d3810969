// A long list is one stop for the Tab key, and the arrow keys move within it.
"use strict";

function setTabStop(items, stop) {
  for (const item of items) item.tabIndex = item === stop ? 0 : -1;
}

function moveWithArrows(container, selector, onMove) {
  const items = () => [...container.querySelectorAll(selector)];
  container.addEventListener("focusin", ({ target }) => target.matches(selector) && setTabStop(items(), target));
  container.addEventListener("keydown", (event) => {
    const all = items();
    const at = all.indexOf(event.target);
    const places = { ArrowDown: at + 1, ArrowRight: at + 1, ArrowUp: at - 1, ArrowLeft: at - 1, Home: 0, End: all.length - 1 };
    const next = all[places[event.key]];
    if (at < 0 || !next || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    next.focus();
    onMove(next);
  });
}
