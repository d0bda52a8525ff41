"""A job while it runs: its step times, when it slowed, and who it waits for when it stops."""
