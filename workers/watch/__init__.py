"""Reads a running job from its nodes. No Django."""
