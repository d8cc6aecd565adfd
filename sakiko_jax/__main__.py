"""Makes `python -m sakiko_jax` the `sakiko` command."""

import sys

from sakiko_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
