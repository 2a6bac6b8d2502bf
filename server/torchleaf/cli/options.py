"""Options that several commands take."""

from argparse import ArgumentParser
from collections.abc import Sequence


def add_python(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--python",
        metavar="PATH",
        help="the project's interpreter or environment folder (default: found by torchleaf)",
    )


def add_output_format(parser: ArgumentParser, names: Sequence[str]) -> None:
    """The first name is the default."""
    parser.add_argument(
        "--output-format",
        choices=names,
        default=names[0],
        help=f"how to print the result (default: {names[0]})",
    )
