"""The `headrace` command of a wheel, and `python -m headrace`: hands over to the tool itself."""

import os
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    # Python ignores these, and the tool would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    tool = os.path.join(os.path.dirname(__file__), "bin", "headrace")
    try:
        os.execv(tool, ["headrace", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"headrace: cannot run {tool}: {error.strerror}")


if __name__ == "__main__":
    main()
