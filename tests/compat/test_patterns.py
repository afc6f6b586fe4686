"""Before Python 3.11.5 (Debian 12), `(?:...)*+` may keep part of a failed repeat. `(?>...)*+` does not."""

import re
import sys
from importlib import import_module
from pkgutil import walk_packages
from re import _parser

PACKAGES = ("spanreel_instrumentation", "spanreel_exporter", "spanreel_replayer", "spanreel_analytics")
SAFE = (_parser.ATOMIC_GROUP, _parser.IN, _parser.LITERAL, _parser.NOT_LITERAL, _parser.ANY)


def patterns_in(value):
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, dict):
        yield from (each for each in value.values() if isinstance(each, re.Pattern))


def is_unsafe(node):
    match node:
        case (_parser.POSSESSIVE_REPEAT, (_, _, body)) if isinstance(node[0], type(_parser.IN)):
            return len(body) > 1 or body[0][0] not in SAFE or is_unsafe(body)
    return isinstance(node, tuple | list | _parser.SubPattern) and any(map(is_unsafe, node))


def test_a_possessive_repeat_of_a_group_is_also_atomic():
    assert is_unsafe(_parser.parse(r"x|(a(?:b?c)*+)"))
    for package in map(import_module, PACKAGES):
        for module in walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("spark"):  # which needs an extra
                import_module(module.name)
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("spanreel")]
    patterns = [each for module in modules for value in vars(module).values() for each in patterns_in(value)]
    assert len(patterns) > 50
    assert [each.pattern for each in patterns if is_unsafe(_parser.parse(each.pattern, each.flags))] == []
