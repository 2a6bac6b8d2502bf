"""Starts the server, and lists its features."""

from __future__ import annotations

import asyncio
import logging
import sys

from torchleaf.lsp import collector
from torchleaf.lsp.connection import Connection
from torchleaf.lsp.features import (
    actions,
    configuration,
    diagnostics,
    graph,
    hints,
    hover,
    observe,
    params,
    probe,
    python,
    sync,
    tidying,
    watching,
    workspace,
)
from torchleaf.lsp.session import Session
from torchleaf.rules.base.catalogue import all_rules

_FEATURES = (
    sync,
    configuration,
    watching,
    tidying,
    diagnostics,
    workspace,
    hover,
    hints,
    actions,
    probe,
    graph,
    params,
    python,
    observe,
)
# A message changes threads several times, and each time it waits this long for a busy worker.
_SWITCH_SECONDS = 0.0005


def serve() -> int:
    """Serves one client on standard input and output. Gives the exit status."""
    # Editors show standard error as errors. What matters goes to the client's log instead.
    logging.getLogger("pygls").addHandler(logging.NullHandler())
    all_rules()
    collector.take_over()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        return asyncio.run(_serve())
    except KeyboardInterrupt:
        return 130


async def _serve() -> int:
    session = Session([feature.register for feature in _FEATURES])
    try:
        return await Connection(session).run()
    finally:
        session.analyst.stop()
