import os
import shlex
import sys

from .job import Job

if sys.argv[1:] == ["-"]:
    jobs = [Job.parse(shlex.split(line)) for line in sys.stdin]
else:
    jobs = [Job.parse(sys.argv[1:])]

from .launch import launch  # noqa: E402  (--help need not wait for torch)
from .loop import train  # noqa: E402

for job in jobs:
    if "RANK" in os.environ:
        train(job)
    else:
        launch(job, train)
