"""Measures the path between two hosts. No Django here: the command line uses it too."""
