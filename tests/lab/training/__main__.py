import os
import shlex
import sys

from .job import Job

if sys.argv[1:] == ["-"]:
    jobs = [Job.parse(shlex.split(line)) for line in sys.stdin]
else:
    jobs = [Job.parse(sys.argv[1:])]

from .launch import launch
from .loop import train

for job in jobs:
    if "RANK" in os.environ:
        train(job)
    else:
        launch(job, train)
