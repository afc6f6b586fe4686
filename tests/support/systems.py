import os

import pytest

IS_POSIX = os.name == "posix"
posix_only = pytest.mark.skipif(not IS_POSIX, reason="needs POSIX")


def run_on_uvloop(main):
    import uvloop  # there is none for Windows

    return uvloop.run(main)
