// The evidence explorer's filters and list of problems.
"use strict";

function explore(grids) {
  const [from, to] = settings.kind === "compare" ? ["A", "B"] : ["the first checkpoint", "the last"];
  const moved = (verb) =>
    `The share of right samples ${verb} by ${settings.move} points or more from ${from} to ${to}. ` +
    "Sampling alone moves some problems this far.";
  const filters = {
    lost: ["Lost", moved("fell")],
    gained: ["Gained", moved("rose")],
    truncated: ["Truncated", "Some sample was cut off at the token limit."],
    peaked: ["Peaked", `A checkpoint along the way beats the last by ${settings.move} points or more.`],
    mixed: ["Mixed", "Some samples are right and some are wrong."],
    unsolved: ["Never right", "No sample is right."],
    all: ["All", ""],
  };
  const sinceOwnEnd = {
    lost: "Right at the end of its own lesson, and wrong at the last checkpoint.",
    gained: "Wrong at the end of its own lesson, and right at the last checkpoint.",
  };
  const PAGE = 200;
  let grid, filter, current;

  function row(problem) {
    const cells = grid.columns.map((name, at) => {
      const cut = problem.cut[at] ? `, ${problem.cut[at]} cut off` : "";
      const cell = element("i", { title: `${name}: ${problem.right[at]} of ${problem.samples[at]} right${cut}` });
      cell.style.setProperty("--rate", `${(100 * problem.right[at]) / problem.samples[at] || 0}%`);
      return cell;
    });
    const ends = [...new Set([0, grid.ownEnd ?? 0, cells.length - 1])].map((at) => `${problem.right[at]}/${problem.samples[at]}`);
    const onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      history.replaceState(null, "", link.href);
      open(problem);
    };
    const link = element(
      "a",
      { href: linkTo(grid, problem.id), onclick },
      element("b", {}, problem.id),
      element("span", { className: "preview" }, problem.preview),
      element("span", { className: "strip" }, cells),
      element("span", { className: "ends" }, ends.join(" → ")),
    );
    link.dataset.id = problem.id;
    return link;
  }

  // Lists the problems that meet the filter and the search, and returns the first.
  function list(length = PAGE) {
    const words = byId("search").value.toLowerCase().trim();
    const kept = grid.problems.filter((problem) => filter === "all" || problem.kinds[filter]);
    const found = kept.filter((problem) => `${problem.id} ${problem.preview}`.toLowerCase().includes(words));
    if (filter !== "all") found.sort((a, b) => b.kinds[filter] - a.kinds[filter]);
    const missing = grid.totals[filter] - kept.length;
    byId("filter-note").textContent = [
      (grid.ownEnd && sinceOwnEnd[filter]) || filters[filter][1],
      missing ? `${missing.toLocaleString("en")} of them did not fit in this page.` : "",
      words ? `The search finds ${found.length} among ${counted(kept.length, "problem")}.` : "",
    ].join(" ");
    byId("filters").replaceChildren(...Object.keys(filters).filter(offered).map(filterButton));
    byId("problems").replaceChildren(
      ...found.slice(0, length).map(row),
      found.length > length ? element("button", { onclick: () => list(length + 5 * PAGE) }, "Show more") : "",
    );
    mark();
    return found[0];
  }

  const offered = (kind) => grid.totals[kind] || (grid.columns.length > 1 && ["lost", "gained"].includes(kind));

  function filterButton(kind) {
    const onclick = () => {
      filter = kind;
      restart();
      byId("filters").querySelector("[aria-pressed=true]").focus();
    };
    const count = element("span", { className: "count" }, grid.totals[kind].toLocaleString("en"));
    const properties = { onclick, ariaPressed: kind === filter, disabled: !grid.totals[kind] };
    return element("button", properties, `${filters[kind][0]} `, count);
  }

  function mark() {
    for (const link of byId("problems").querySelectorAll("a")) link.ariaCurrent = link.dataset.id === current?.id;
  }

  async function open(problem, otherwise = "") {
    current = problem;
    mark();
    const shown = problem ? await read(grid, problem, filter) : element("p", { className: "note" }, otherwise);
    if (problem === current) byId("problem").replaceChildren(shown);
  }

  function restart() {
    byId("problems").scrollTop = 0;
    open(list());
  }

  function choose(index, problem) {
    grid = grids[index];
    byId("grid").selectedIndex = index;
    byId("search").value = "";
    filter = ["lost", "gained", "truncated", "mixed"].find((kind) => (problem?.kinds ?? grid.totals)[kind]) ?? "all";
  }

  async function follow() {
    const link = linked();
    if (link.problem === null) return;
    const index = grids.findIndex((own) => own.benchmark === link.benchmark && own.run === link.run);
    const problem = grids[index]?.problems.find((own) => own.id === link.problem);
    choose(Math.max(index, 0), problem);
    list();
    await open(problem, `Problem ${link.problem} of ${link.benchmark} is not in this page.`);
    byId("problems").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
    byId("problem").scrollIntoView();
  }

  const several = grids.some((own) => own.run !== grids[0].run);
  byId("grid").append(...grids.map((own) => new Option(several ? `${own.run}: ${own.benchmark}` : own.benchmark)));
  byId("grid").hidden = grids.length === 1;
  byId("grid").onchange = () => {
    choose(byId("grid").selectedIndex);
    restart();
  };
  byId("search").oninput = restart;
  addEventListener("hashchange", follow);
  choose(0);
  restart();
  follow();
}

if (byId("grids")) explore(JSON.parse(byId("grids").textContent));
