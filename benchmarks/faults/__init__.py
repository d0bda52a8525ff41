"""What survives when workers, the broker, the database, SSH or the disk fail."""
