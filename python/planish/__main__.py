"""Hands over to the planish command, which the package holds."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    command = str(Path(__file__).parent / "planish")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
    os.execve(command, [command, *sys.argv[1:]], os.environ | {"PLANISH_PYTHON": sys.executable})


if __name__ == "__main__":
    main()
