"""Commands for a child process that has 1 GiB of memory at most."""

import sys

_CAP = "import resource; resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))"


def capped_python(code):
    return [sys.executable, "-c", f"{_CAP}\n{code}"]


def capped(*arguments):
    """The command line."""
    return [*capped_python("from spanreel.cli import main; main()"), *map(str, arguments)]
