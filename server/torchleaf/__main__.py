"""`python -m torchleaf`."""

import os
import sys
from contextlib import suppress

if __name__ == "__main__":
    # `-m` puts the working folder on the path, where a project's `random.py` would be imported.
    with suppress(OSError):  # The folder may be gone.
        if sys.path[0] == os.getcwd():
            del sys.path[0]

    from torchleaf.cli.main import main

    sys.exit(main())
