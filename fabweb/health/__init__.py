"""Which nodes are fit to train on: probes, their findings over time, and the pages that show them."""
