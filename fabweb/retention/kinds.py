from fabweb.runs.periodic import every_tick

every_tick("fabweb.retention.thinning.thin_when_due")
