"""The `submit` command: running a retainrl command as a Ray job, with the local files that it names.

`command` and `recipe` rewrite the paths on the command line and in the recipe, and list the files behind them
in an `uploads.Uploads`. `job` packs those files with retainrl's own code and submits the job, through
`client`.
"""
