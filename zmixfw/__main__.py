"""The `zmixfw` command."""

import sys


def main() -> None:
    try:
        from zmixfw.cli.app import run
    except ModuleNotFoundError as error:
        sys.exit(f"Error: the command line needs {error.name}. Install zmixfw with its cli extra: '.[cli]'.")
    sys.exit(run(sys.argv[1:]))


if __name__ == "__main__":
    main()
