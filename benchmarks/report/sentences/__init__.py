"""What the figures say, in words: the headline that opens every output, and the findings under it."""
