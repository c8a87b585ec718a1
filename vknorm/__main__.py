"""`python -m vknorm`."""

import sys

from vknorm._cli import main

if __name__ == "__main__":
    sys.exit(main())
