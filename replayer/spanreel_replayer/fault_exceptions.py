"""The exception of a fault, from its name in a flag or from another process."""

import ast
import builtins
import inspect
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.loading import (
    is_the_applications,
    load_function,
    module_folders,
    session_folders,
)
from spanreel_instrumentation.raised import dump_exception, load_exception

Raisable = BaseException | type[BaseException]


@dataclass(frozen=True)
class Named:
    name: str
    call: tuple[list[Any], dict[str, Any]] | None
    """The arguments, where an instance is asked for."""
    text: str

    def __repr__(self) -> str:
        return self.text

    def load(self) -> Raisable:
        try:
            kind = getattr(builtins, self.name, None) or load_function(_in_the_script(self.name))
            if not (inspect.isclass(kind) and issubclass(kind, BaseException)):
                raise SpanreelError(f"{self.name} is not an exception class.")
            return kind(*self.call[0], **self.call[1]) if self.call else kind
        except SpanreelError:
            raise
        except Exception as error:  # which the application would take for the fault
            raise SpanreelError(f"Can't make {self.text}: {error!r}.") from error


def parse_exception(node: ast.expr) -> Raisable | Named:
    """A module of the application's waits until the fault fires. Importing a script would run it, live."""
    text, call = ast.unparse(node), None
    if isinstance(node, ast.Call):
        keywords = {str(word.arg): ast.literal_eval(word.value) for word in node.keywords}
        call = list(map(ast.literal_eval, node.args)), keywords
        node = node.func
    named = Named(ast.unparse(node), call, text)
    return named if _is_yet_to_run(re.split("[.:]", named.name)[0]) else named.load()


def _is_yet_to_run(module: str) -> bool:
    if module == "__main__":
        return True
    found = module not in sys.modules and PathFinder.find_spec(module, module_folders() + session_folders)
    return bool(found and is_the_applications(found.origin or ""))


def _in_the_script(name: str) -> str:
    """Imported by its name, the script would run again, with classes that its handlers don't catch."""
    main = vars(sys.modules["__main__"])
    file = Path(main.get("__file__") or "")  # a console script has no suffix, and its package's name
    module = getattr(main.get("__spec__"), "name", None) or (file.stem if file.suffix == ".py" else "")
    if module in sys.modules or not name.startswith(f"{module}."):  # uvicorn, for one, has imported it
        return name
    return f"__main__:{name.removeprefix(f'{module}.')}"


def portable(error: BaseException) -> list[Any]:
    """As JSON for a child process, which may not be able to import its class."""
    names = [f"{kind.__module__}:{kind.__qualname__}" for kind in type(error).__mro__]
    return [names, error.args, dump_exception(error) if isinstance(error, Exception) else None]


def rebuilt(class_names: list[str], arguments: list[Any], stored: Any = None) -> BaseException:
    """Of the first class that this process can load."""
    for name in class_names:
        with suppress(SpanreelError, TypeError):
            if isinstance(kind := load_function(name), type) and issubclass(kind, BaseException):
                return _made(kind, arguments, stored) if stored else kind(*arguments)
    return RuntimeError(*arguments)


def _made(kind: type[BaseException], arguments: list[Any], stored: Any) -> BaseException:
    """Its constructor sets what can't be stored, but may take other arguments than its `args`."""
    as_stored = load_exception(stored, {})
    with suppress(Exception):
        if str(made := kind(*arguments)) == str(as_stored):
            vars(made).update(vars(as_stored))
            return made
    return as_stored
