"""Speed measurements. They are not installed, and no test depends on a time."""
