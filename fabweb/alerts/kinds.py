from fabweb.runs.periodic import every_tick

every_tick("fabweb.alerts.outbox.deliver_due")
