"""Files for running on Kubernetes, Slurm and cloud machines."""
