"""A real torch.distributed training job on gloo, with faults whose truth is known.

`python -m tests.lab.training --help` lists the options. With RANK in the environment the command is one rank;
without it, it starts all ranks on this machine. Importing this package does not import torch.
"""

from .job import Fault, Job, Outcome, run_jobs

__all__ = ["Fault", "Job", "Outcome", "run_jobs"]
