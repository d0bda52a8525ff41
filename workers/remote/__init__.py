"""Run a program on a node. Imports no Django, so the terminal commands use it too."""

import warnings

# asyncssh names old algorithms as it loads; fabweb's users can do nothing about the warnings.
warnings.filterwarnings("ignore", message=".* deprecated", module=r"asyncssh\.")
