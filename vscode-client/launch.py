"""Starts the bundled server: `python -I -S launch.py server`.

`launch.py inspect` prints the interpreter's real path, or fails with the reason why it cannot run
the server. An old Python must get that far, so this file keeps to old syntax.
"""

import os
import sys

LIBRARIES = os.path.join(os.path.dirname(os.path.abspath(__file__)), "libraries")


def inspect():
    version = ".".join(map(str, sys.version_info[:2]))
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("Python " + version + " is too old")

    import json
    from importlib.machinery import PathFinder

    # libcst's parser is compiled for each version of Python.
    if PathFinder.find_spec("native", [os.path.join(LIBRARIES, "libcst")]) is None:
        sys.exit("this package has no libcst for this build of Python " + version)
    print(json.dumps(sys.executable))


if __name__ == "__main__":
    if sys.argv[1:] == ["inspect"]:
        inspect()
    else:
        sys.path.append(LIBRARIES)

        from torchleaf.cli.main import main

        sys.exit(main())
