"""Becomes the convoy command, which a wheel keeps inside the package, beside the library."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which the command would inherit
    command = str(Path(__file__).with_name("convoy"))
    os.execv(command, [command, *sys.argv[1:]])


if __name__ == "__main__":
    main()
