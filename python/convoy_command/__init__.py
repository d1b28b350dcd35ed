"""Becomes the convoy command, which a wheel keeps inside the package `convoy`, beside the library.

It stands apart from that package because importing NumPy would take longer than many a command.
"""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which the command would inherit
    command = str(Path(__file__).parents[1] / "convoy/convoy")
    os.execv(command, [command, *sys.argv[1:]])
