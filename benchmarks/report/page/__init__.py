"""report.html and compare.html: one file each, which needs no network.

`html` fills the templates from a layout, and adds the evidence explorer. For that, `grids` counts each
problem's samples, `priority` orders them, `excerpts` reads their texts, `maths` typesets those, and
`explorer` packs as many as fit. `exports` writes each table as LaTeX and CSV.
"""
