"""What probes bring back from nodes: raw output -> typed facts -> findings."""
