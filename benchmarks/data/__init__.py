"""Problem files: reading them, and checking them against each other."""
