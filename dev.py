"""Run the demo or the tests in an environment of their own, .venv, which is made on first use.

Usage: python dev.py demo | test [pytest arguments] | lint
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {
    "demo": (".", [["examples/demo.py"]]),
    "test": (".[dev]", [["-m", "pytest", "-n", "auto", "--dist", "loadgroup"]]),
    "lint": (".[dev]", [["-m", "ruff", "check"], ["-m", "ruff", "format", "--check"], ["-m", "mypy"]]),
}


def run(*arguments):
    if status := subprocess.call([PYTHON, *arguments], cwd=ROOT):
        sys.exit(status)


def install(target):
    wanted = hashlib.sha256(target.encode() + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = ROOT / ".venv" / f"installed-{wanted[:16]}"
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    if not stamp.exists():
        print(f"Installing {target} in .venv", flush=True)
        run("-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", target)
        stamp.touch()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    target, commands = TASKS[sys.argv[1]]
    install(target)
    for command in commands:
        run(*command, *sys.argv[2:])
