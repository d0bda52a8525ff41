"""The work of each kind of run, and the Celery tasks that carry it out."""
