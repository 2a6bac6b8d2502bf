"""Builds the VS Code extension, with the server and its libraries inside, into `dist/`.

It needs `npm ci`, the `editors` extra and a package index. Any machine can build every target.
"""

from __future__ import annotations

import argparse
import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import PathDistribution, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from torchleaf import __version__
from torchleaf.project.settings import RUN_ONLY_RULES
from torchleaf.rules.base.catalogue import all_rules

ROOT = Path(__file__).resolve().parent.parent
CLIENT = ROOT / "vscode-client"
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14", "3.15")
# VS Code's name for each platform, and the wheel tags that fit it.
TARGETS = {
    "linux-x64": ("manylinux_2_28_x86_64", "manylinux2014_x86_64"),
    "linux-arm64": ("manylinux_2_28_aarch64", "manylinux2014_aarch64"),
    "darwin-x64": ("macosx_11_0_x86_64",),
    "darwin-arm64": ("macosx_11_0_arm64",),
    "win32-x64": ("win_amd64",),
    "win32-arm64": ("win_arm64",),
}
# The oldest Python needs the most backports, and pip would judge markers by the running one.
OLDEST = {"python_version": PYTHONS[0], "python_full_version": f"{PYTHONS[0]}.0", "extra": ""}
# Most of jedi's size: stubs for installed packages that have nothing to do with torch.
UNUSED = ("jedi/third_party/typeshed/stubs", "jedi/third_party/django-stubs", "libcst/tests")


class NoWheel(Exception):
    pass


def this_target() -> str:
    is_arm = platform.machine().lower() in ("arm64", "aarch64")
    return f"{sys.platform}-{'arm64' if is_arm else 'x64'}"


def download(wanted: list[str], python: str, tags: tuple[str, ...], folder: Path) -> list[Path]:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    command += [f"--python-version={python}", *(f"--platform={tag}" for tag in tags)]
    into = tempfile.mkdtemp(dir=folder)
    done = subprocess.run([*command, "--dest", into, *wanted], capture_output=True, text=True)
    # pip says the same of an index that it cannot reach, but only after retrying.
    if "No matching distribution" in done.stderr and "Retrying" not in done.stderr:
        raise NoWheel(done.stderr)
    if done.returncode:
        sys.exit(done.stderr)
    return sorted(Path(into).glob("*.whl"))


def needed(requirements: list[str] | None) -> dict[str, str]:
    """Those that apply on the oldest Python, by name, without their markers."""
    return {
        canonicalize_name(one.name): f"{one.name}{one.specifier}"
        for one in map(Requirement, requirements or ())
        if one.marker is None or one.marker.evaluate(OLDEST)
    }


def pure_wheels(wanted: dict[str, str], folder: Path) -> list[Path]:
    """Wheels that serve every platform and Python, with all that they need."""
    wheels = download(list(wanted.values()), PYTHONS[0], ("any",), folder)
    present = {parse_wheel_filename(wheel.name)[0] for wheel in wheels}
    missing: dict[str, str] = {}
    for wheel in wheels:
        info = next(one for one in zipfile.Path(wheel).iterdir() if one.name.endswith(".dist-info"))
        more = needed(PathDistribution(info).requires)
        missing |= {name: text for name, text in more.items() if name not in present}
    return pure_wheels(wanted | missing, folder) if missing else wheels


def libcst_wheels(wanted: str, target: str, folder: Path) -> dict[str, Path]:
    """By Python version. All are of one release, since they share its Python files."""
    wheels = {}
    for python in PYTHONS:
        try:
            # Its one dependency, PyYAML, serves only its command line.
            [wheels[python]] = download(["--no-deps", wanted], python, TARGETS[target], folder)
        except NoWheel:
            continue
        wanted = f"libcst=={parse_wheel_filename(wheels[python].name)[1]}"
    return wheels


def manifest() -> str:
    """The version and the rules' names are taken from the server, so that they cannot drift."""
    package = json.loads((CLIENT / "package.json").read_text())
    settings = package["contributes"]["configuration"]["properties"]
    about = {name: rule.summary for name, rule in all_rules().items()}
    about |= dict.fromkeys(RUN_ONLY_RULES, "Only `observe` reports this.")
    rules = sorted(about)
    for key in ("torchleaf.select", "torchleaf.ignore"):
        summaries = [about[rule] for rule in rules]
        settings[key]["items"] |= {"enum": rules, "markdownEnumDescriptions": summaries}
    severity = settings["torchleaf.severity"]
    severity["properties"] = dict.fromkeys(rules, severity["additionalProperties"])
    severity["additionalProperties"] = False
    return json.dumps({**package, "version": __version__}, indent=2)


def page(images_url: str | None) -> str:
    """VS Code loads this page's pictures only over HTTPS. The walkthrough's are in the package."""
    text = (CLIENT / "README.md").read_text()
    if images_url:
        return text.replace("../docs/images", images_url.rstrip("/"))
    return re.sub(r"^!\[.*\n\n", "", text, flags=re.MULTILINE)


def node(program: str, *arguments: str, folder: Path = ROOT) -> None:
    found = shutil.which(program, path=ROOT / "node_modules" / ".bin") or shutil.which(program)
    if found is None:
        sys.exit(f"{program} is missing: install Node.js, then run `npm ci`")
    done = subprocess.run([found, *arguments], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


def stage_common(stage: Path, images_url: str | None) -> None:
    node("npm", "run", "build", "--", f"--outfile={stage / 'extension.js'}")
    (stage / "package.json").write_text(manifest())
    (stage / "README.md").write_text(page(images_url))
    for name in ("icon.png", "launch.py"):
        shutil.copy(CLIENT / name, stage)
    shutil.copy(ROOT / "LICENSE", stage / "LICENSE.txt")
    shutil.copytree(CLIENT / "media", stage / "media")
    shutil.copytree(ROOT / "docs" / "images", stage / "images")
    shutil.copytree(
        ROOT / "server" / "torchleaf",
        stage / "libraries" / "torchleaf",
        ignore=shutil.ignore_patterns("__pycache__"),
    )


def unpack(wheels: list[Path], stage: Path) -> None:
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if not name.startswith(UNUSED)]
            archive.extractall(stage / "libraries", names)


def build(targets: list[str], images_url: str | None, folder: Path) -> None:
    wanted = needed(distribution("torchleaf").requires)
    libcst = wanted.pop("libcst")
    common = folder / "common"
    stage_common(common, images_url)
    unpack(pure_wheels(wanted, folder), common)
    (ROOT / "dist").mkdir(exist_ok=True)
    for target in targets:
        wheels = libcst_wheels(libcst, target, folder)
        if not wheels:
            sys.exit(f"{libcst} has no wheel for {target}")
        running = ".".join(platform.python_version_tuple()[:2])
        if target == this_target() and running in PYTHONS and running not in wheels:
            sys.exit(f"the index gave no wheel of {libcst} for this machine's Python {running}")
        stage = shutil.copytree(common, folder / target)
        unpack(list(wheels.values()), stage)
        output = ROOT / "dist" / f"torchleaf-{target}.vsix"
        flags = ["--no-dependencies", "--allow-missing-repository"]
        # The scan for secrets would spend a minute on published wheels.
        flags += ["--allow-package-all-secrets", "--allow-package-env-file"]
        node("vsce", "package", *flags, "--target", target, "--out", str(output), folder=stage)
        size = output.stat().st_size / 1e6
        print(f"{output.relative_to(ROOT)}: {size:.0f} MB, Python {', '.join(wheels)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--target",
        choices=["all", *TARGETS],
        default=this_target(),
        help="default: this machine's, %(default)s",
    )
    parser.add_argument("--images-url", help="where docs/images is published, over HTTPS")
    options = parser.parse_args()
    targets = list(TARGETS) if options.target == "all" else [options.target]
    with tempfile.TemporaryDirectory(prefix="torchleaf-vsix-") as folder:
        build(targets, options.images_url, Path(folder))


if __name__ == "__main__":
    main()
