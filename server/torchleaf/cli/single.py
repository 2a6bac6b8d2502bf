"""What the commands that work on one file share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager

from torchleaf.check.report import Report, examine
from torchleaf.cli.errors import FileError, Trouble
from torchleaf.project.settings import SettingsLoader
from torchleaf.project.workspace import Workspace
from torchleaf.rules.base.catalogue import all_rules
from torchleaf.source.text import Source


def warn_of_skipped(path: str, source: Source) -> None:
    if skipped := source.describe_skipped():
        Trouble(path, f"skipped what does not parse: {skipped}").say("warning")


@contextmanager
def observed(path: str, python: str | None, warns: bool = True) -> Iterator[Report]:
    """A file's analysis, with the value of every expression. Errors inside name the file."""
    settings = SettingsLoader(all_rules()).for_file(path)
    with closing(Workspace(python)) as workspace:
        try:
            source = workspace.source(path)
            resolver = workspace.resolver(source, settings.python)
            report = examine(source, settings, resolver, observe=True)
            if warns:
                warn_of_skipped(path, source)
            yield report
        except OSError:  # The output's, as reading raises SourceError.
            raise
        except Exception as error:
            raise FileError(path, error) from error
