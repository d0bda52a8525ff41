"""One file that holds an installation, whichever database it came from or goes to."""
