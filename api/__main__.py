"""`python -m fusetune`."""

import sys

from fusetune.cli.app import main

if __name__ == "__main__":
    sys.exit(main())
