"""Hides who and where in what leaves the team, and keeps the measurements."""
