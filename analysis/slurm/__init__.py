"""What Slurm says of a cluster and its jobs, and which nodes to benchmark next."""
