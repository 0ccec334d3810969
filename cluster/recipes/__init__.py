"""Recipes: the YAML configuration of a job.

`schema` has `Recipe`, and leads to the module of each section. `files` loads and saves a recipe, and
`inherited` builds one from a finished run. The recipes that come with retainrl are in `shipped/`.
"""
