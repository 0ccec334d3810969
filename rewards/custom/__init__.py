"""Users' reward functions: reading their code, running it in worker processes, and weighting the results."""
