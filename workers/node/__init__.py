"""Programs sent to nodes: Python 3.6, and no imports but the standard library and each other."""
