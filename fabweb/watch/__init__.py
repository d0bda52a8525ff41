"""Jobs that are watched while they run."""
