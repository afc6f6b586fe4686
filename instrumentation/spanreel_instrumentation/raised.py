"""A tool's exception as JSON, and back. As with values, no constructor of the user's is called."""

import builtins
import io
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.typed_values import class_name, dump, find_class, load, marked, unmarked
from spanreel_instrumentation.values import plain

OUTCOMES = (Exception, SystemExit)
"""Anything else, such as Ctrl-C or a cancellation, happens to a tool and says nothing about it."""
_REQUESTS_RESPONSE = "requests.models:Response"
_RESPONSES = ("httpx:Response", "httpx2:Response", _REQUESTS_RESPONSE)


def dump_exception(error: BaseException) -> Json:
    """Attributes that can't be stored, such as a connection, are left out."""
    state = {}
    for name, value in vars(error).items():
        with suppress(SpanreelError, RecursionError):
            state[name] = dump(value)
    try:
        arguments = dump(list(error.__reduce__()[1] if isinstance(error, OSError) else error.args))
    except (SpanreelError, RecursionError):
        arguments = []
    classes = [class_name(kind) for kind in type(error).__mro__ if issubclass(kind, OUTCOMES)]
    stored = {"classes": classes, "arguments": arguments, "state": state, "message": str(error)}
    if class_name(type(response := vars(error).get("response"))) in _RESPONSES:
        stored["response"] = _dump_response(response)
    if isinstance(error, ValidationError):
        stored["invalid"] = {"title": error.title, "errors": plain(error.errors(include_context=False))}
    if isinstance(error, ExceptionGroup):
        stored["group"] = {"title": error.message, "errors": list(map(dump_exception, error.exceptions))}
    return marked(**stored)


def load_exception(stored: Json, namespace: Mapping[str, Any]) -> BaseException:
    """The recorded class if it is loaded, or else its nearest base that is."""
    stored = unmarked(stored)
    if invalid := stored.get("invalid"):
        errors = [
            each | {"type": PydanticCustomError(each["type"], each["msg"]), "loc": tuple(each["loc"])}
            for each in invalid["errors"]
        ]
        return ValidationError.from_exception_data(invalid["title"], errors)
    if group := stored.get("group"):
        errors = [load_exception(each, namespace) for each in group["errors"]]
        return BaseExceptionGroup(group["title"], errors)  # Python makes it an ExceptionGroup
    for name in stored["classes"]:
        kind = find_class(name, namespace)
        if kind is None or not issubclass(kind, OUTCOMES):
            continue
        native = next(base for base in kind.__mro__ if vars(builtins).get(base.__name__) is base)
        for arguments in (stored["arguments"], [stored["message"]]):
            with suppress(Exception):  # a class in C, or a message made of something that was not stored
                values = load(arguments, namespace)
                error: BaseException = native.__new__(kind, *values)
                native.__init__(error, *values)  # type: ignore[misc]
                vars(error).update(load(stored["state"], namespace))
                if "response" in stored:
                    vars(error)["response"] = _load_response(stored["response"])
                if str(error) == stored["message"] or arguments is not stored["arguments"]:
                    return error
    return Exception(stored["message"])


def _dump_response(response: Any) -> Json:
    """What handlers of an HTTP error look at. Headers are left out, as they may hold credentials."""
    stored = {"class": class_name(type(response)), "status": response.status_code, "text": ""}
    # Reading a streamed body here would take it from the application.
    if isinstance(vars(response).get("_content"), bytes):
        stored["text"] = response.text
    return stored


def _load_response(stored: Json) -> Any:
    kind = find_class(stored["class"], {}) if stored["class"] in _RESPONSES else None
    if kind is None:  # the tool imports its HTTP library itself, and has not run
        return None
    if stored["class"] != _REQUESTS_RESPONSE:
        return kind(stored["status"], text=stored["text"])
    response = kind()
    vars(response).update(
        status_code=stored["status"], raw=io.BytesIO(stored["text"].encode()), encoding="utf-8"
    )
    return response
