"""Node programs that look at a path between two hosts, and at what is to be copied over it."""
