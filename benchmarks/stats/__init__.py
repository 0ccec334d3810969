"""Statistics of the samples table: intervals, paired tests, verdict figures and forgetting."""
