"""Run the demo or the tests in an environment of their own, .venv, which is made on first use.

Usage: python dev.py demo | test [pytest arguments] | lint | floors
`floors` runs a quick part of the tests on the lowest declared version of each dependency.
"""

import hashlib
import os
import subprocess
import sys
import tomllib
import venv
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTEST = ["-m", "pytest", "-n", "auto", "--dist", "loadgroup"]
LAYERS = ["-c", "from importlinter.cli import lint_imports_command as check; check()"]
QUICK = ["frames", "estimators", "saving", "tables", "cli", "plots", "optional_dependencies", "dask"]
TASKS = {
    "demo": (".", [["examples/demo.py"]]),
    "test": (".[dev]", [PYTEST]),
    "lint": (
        ".[dev]",
        [["-m", "ruff", "check"], ["-m", "ruff", "format", "--check"], ["-m", "mypy"], LAYERS],
    ),
    "floors": (".[dev]", [[*PYTEST, "-q", *(f"tests/test_{name}.py" for name in QUICK)]]),
}


def lowest_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = chain(project["dependencies"], *project["optional-dependencies"].values())
    return [requirement.replace(">=", "==") for requirement in wanted if ">=" in requirement]


def run(folder, *arguments):
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if status := subprocess.call([python, *arguments], cwd=ROOT):
        sys.exit(status)


def install(folder, target, *pins):
    wanted = hashlib.sha256(target.encode() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = folder / f"installed-{wanted[:16]}"
    if not (folder / "pyvenv.cfg").exists():
        venv.create(folder, with_pip=True)
    if not stamp.exists():
        print(f"Installing {target} in {folder.name}", flush=True)
        run(folder, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", target, *pins)
        stamp.touch()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    (target, commands), at_floors = TASKS[sys.argv[1]], sys.argv[1] == "floors"
    folder = ROOT / (".venv-floors" if at_floors else ".venv")
    install(folder, target, *(lowest_versions() if at_floors else ()))
    for command in commands:
        run(folder, *command, *sys.argv[2:])
