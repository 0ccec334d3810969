"""The run directory: its layout, its logs and tables, and its copy at a URL. No model library is imported.

Start at `directory`. `manifest`, `logs`, `guard_log` and `samples` are the formats of its files, `recovery`
mends a run.json that is out of date, and `caches` keeps what was generated. `files` and `outputs` write files
safely, and `remote` mirrors the directory to a URL.
"""
