"""Takes the place of `hydra.main`, which makes folders and logs. Shown slices copy this."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any


def with_hydra_settings(
    script: str, config_path: str | None = None, config_name: str | None = None, **_: Any
) -> Callable[[Any], Any]:
    def settings() -> Any:
        hydra = importlib.import_module("hydra")
        folder = os.path.abspath(os.path.join(os.path.dirname(script), config_path or "."))
        with hydra.initialize_config_dir(folder, version_base=None):
            return hydra.compose(config_name, sys.argv[1:])

    return lambda main: lambda given=None: main(settings() if given is None else given)
