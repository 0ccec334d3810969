// Finds problems by their ids and their whole prompts.
"use strict";

const comparable = (text) => text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ").trim();
const sourceOf = (parts) => parts.map((part) => (typeof part === "string" ? part : part[0])).join("");

// Prompts are packed with their samples, so the first search unpacks every problem, and keeps only this.
async function searchedText(problem) {
  const { prompts } = problem.packed ? await unpack(problem.packed) : { prompts: [] };
  return [problem.id, ...prompts.map((halves) => sourceOf(halves.flat()))].map(comparable).join("\n");
}

// Gives a map from each problem found to its rank, which is higher where the text is its very id. Null for no text.
async function findProblems(grids, typed) {
  const wanted = comparable(typed);
  if (!wanted) return null;
  const found = new Map();
  for (const problem of grids.flatMap((grid) => grid.problems)) {
    problem.searched ??= searchedText(problem);
    if ((await problem.searched).includes(wanted)) found.set(problem, Number(comparable(problem.id) === wanted));
  }
  return found;
}
