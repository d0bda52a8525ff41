"""Reach nodes through Slurm, from a login host. Imports no Django."""
