from django.dispatch import Signal

# Sent inside the transaction that stores a run's probes, with `run` and three lists of FindingRecord:
# `opened` (new, or back after it had cleared), `worsened` and `cleared`.
findings_changed = Signal()
