// A problem's link is made of names, not positions, so it still works when the report is written again.
"use strict";

function linkTo({ benchmark, run }, problem) {
  return `#${new URLSearchParams({ ...(run === null ? {} : { run }), benchmark, problem })}`;
}

function linked() {
  const link = new URLSearchParams(location.hash.slice(1));
  return { run: link.get("run"), benchmark: link.get("benchmark"), problem: link.get("problem") };
}
