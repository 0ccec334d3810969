"""Reading theorems from LaTeX papers, arXiv archives and tables, as claims that stand alone."""
