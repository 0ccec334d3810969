"""Reading theorems from LaTeX papers, arXiv archives and tables, as claims that stand alone.

`sources.read_sources` turns paths into sources, with the help of `archives`, `papers`, `documents` and
`tables`. `extraction.theorems_in` then finds a source's theorems (`scanner`, `macros`), writes each as plain
text (`plain_text`, `exercises`), and leaves out those that depend on their paper (`prose`).
"""
