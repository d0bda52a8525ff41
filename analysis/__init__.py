"""Traces and tool output in, findings out. Imports nothing else of fabweb, and itself only relatively."""
