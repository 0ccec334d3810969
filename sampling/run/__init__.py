"""The run directory: its layout, its logs and tables, and its copy at a URL."""
