"""Every number of report.json and compare.json, in the layout of those files. Nothing here is in words."""
