"""Diagnose, and each of its measurements alone."""
