"""Reading the samples table from runs, samples files and other tools' outputs."""
