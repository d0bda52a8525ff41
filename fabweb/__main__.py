import os
import sys

# `python -m` puts the current folder first, where a user's own `analysis/` would shadow ours.
if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(os.path.abspath(__file__))):
    del sys.path[0]

from fabweb.cli import main

sys.exit(main())
