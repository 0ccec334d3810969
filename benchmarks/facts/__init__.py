"""Teaching facts: turning a document into practice questions, and asking across lessons.

`documents` → `extraction` → `fact`    a file's passages, and the facts in them
`questions`, `templates`, `setting`    each fact's practice questions, written by a model or from templates
`topics`                               what the router is told of a lesson
`cross_panel`, `multicall`             questions that need several lessons, and answering them in steps
`prompts`                              the fixed instructions that models are given
"""
