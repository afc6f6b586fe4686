"""Zstandard, which the standard library has from Python 3.14."""

import sys
from importlib import import_module

zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
