"""Traces of a training job in, one report out."""
