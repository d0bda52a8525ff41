from fabweb.runs.periodic import every_tick
from fabweb.slurm import upkeep

every_tick(f"{upkeep.__name__}.send_due_polls")
