"""A run's report: figures from its samples, findings and warnings in words, and the files that hold them."""
