import sys

from relay_ops.cli import main

if __name__ == "__main__":
    sys.exit(main())
