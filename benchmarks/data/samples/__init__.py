"""Reading the samples table from runs, samples files and other tools' outputs.

Rows, column names and layouts are read by the same code as those of problems, in the package above.
"""
