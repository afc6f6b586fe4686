"""A tool's exception as JSON, and back. As with values, no constructor of the user's is called."""

import builtins
import io
import re
from collections.abc import Mapping
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from spanreel_instrumentation.class_names import AWS_ERRORS, aws_error_class, class_name, find_class
from spanreel_instrumentation.errors import SpanreelError, subclass_saying
from spanreel_instrumentation.model import Json
from spanreel_instrumentation.typed_values import dump, load, marked, unmarked
from spanreel_instrumentation.values import TAG, attributes_of, plain

OUTCOMES = (Exception, SystemExit)
"""Anything else, such as Ctrl-C or a cancellation, happens to a tool and says nothing about it."""
_NAMING = (AttributeError, ImportError, NameError)
"""Their `name` is in neither their `__dict__` nor their arguments."""
_WRAPPED, _MOST_DEPTH = "exception", 4
_URLLIB_REPLY = "urllib.response:addinfourl"
_REQUESTS_RESPONSE = "requests.models:Response"
_REQUESTS_REQUEST = "requests.models:PreparedRequest"
_REQUESTS = ("httpx:Request", "httpx2:Request", _REQUESTS_REQUEST)
_RESPONSES = ("httpx:Response", "httpx2:Response", _REQUESTS_RESPONSE)


def dump_exception(error: BaseException, depth: int = 0) -> Json:
    """Attributes that can't be stored, such as a connection, are left out."""
    state = {"name": error.name} if isinstance(error, _NAMING) and type(error.name) is str else {}
    for name, value in attributes_of(error):
        with suppress(SpanreelError, RecursionError):
            state[name] = _dump_part(value, depth)
    try:
        given = error.__reduce__()[1] if isinstance(error, OSError) else error.args
        arguments = [_dump_part(each, depth) for each in given]
    except (SpanreelError, RecursionError):
        arguments = []
    classes = [class_name(kind) for kind in type(error).__mro__ if issubclass(kind, OUTCOMES)]
    stored = {"classes": classes, "arguments": arguments, "state": state, "message": str(error)}
    if class_name(type(response := vars(error).get("response"))) in _RESPONSES:
        stored["response"] = _dump_response(response)
    for name in ("request", "_request"):
        if class_name(kind := type(request := vars(error).get(name))) in _REQUESTS:
            stored["request"] = [name, class_name(kind), request.method, _place(request.url)]  # type: ignore[union-attr]
    if isinstance(error, ValidationError):
        stored["invalid"] = {
            "title": error.title,
            "errors": plain(list(map(_with_error_text, error.errors()))),
        }
    if isinstance(error, ExceptionGroup):
        stored["group"] = {"title": error.message, "errors": list(map(dump_exception, error.exceptions))}
    return marked(**stored)


def _place(url: object) -> str:
    """Without the parts that may hold credentials."""
    return re.sub(r"(?<=://)[^/?#]*@|[?#].*", "", str(url), flags=re.S)


def _dump_part(value: Any, depth: int) -> Json:
    """One error often wraps another, as a client's does the socket's."""
    if isinstance(value, Exception) and depth < _MOST_DEPTH:
        return marked(type=_WRAPPED) | dump_exception(value, depth + 1)
    return dump(value)


def _load_part(stored: Json, namespace: Mapping[str, Any]) -> Any:
    is_error = isinstance(stored, dict) and stored.get(TAG) == _WRAPPED
    return (load_exception if is_error else load)(stored, namespace)


def load_exception(stored: Json, namespace: Mapping[str, Any]) -> BaseException:
    """The recorded class if it is loaded, or else its nearest base that is."""
    stored = unmarked(stored)
    for name in stored["classes"]:
        is_aws = name.startswith(AWS_ERRORS)
        kind = aws_error_class(name, stored["state"].get("operation_name")) if is_aws else None
        kind = kind or find_class(name, namespace)
        if kind is None or not issubclass(kind, ExceptionGroup if "group" in stored else OUTCOMES):
            continue
        # Its message may be made of something that was not stored, and its class may be in C.
        candidates = [] if _splits_itself(kind) else [stored["arguments"], [stored["message"]]]
        for arguments in candidates:
            with suppress(Exception):
                error = _rebuilt(kind, arguments, stored, namespace)
                if repr(error) and str(error) == stored["message"]:
                    return error
        with suppress(Exception):
            return _rebuilt(_stand_in(kind, stored), [stored["message"]], stored, namespace)
    return Exception(stored["message"])


def _rebuilt(kind: Any, arguments: list[Json], stored: Json, namespace: Mapping[str, Any]) -> BaseException:
    if issubclass(kind, ValidationError):
        invalid = stored["invalid"]
        return kind.from_exception_data(invalid["title"], list(map(_line_error, invalid["errors"])))  # type: ignore[no-any-return]
    native: Any = next(base for base in kind.__mro__ if vars(builtins).get(base.__name__) is base)
    if group := stored.get("group"):
        native = ExceptionGroup
        values = [group["title"], [load_exception(each, namespace) for each in group["errors"]]]
    else:
        values = [_load_part(each, namespace) for each in arguments]
    error: BaseException = native.__new__(kind, *values)
    native.__init__(error, *values)
    state = {}
    for name, each in stored["state"].items():
        with suppress(SpanreelError):  # a handler goes by the class, which matters more than one attribute
            state[name] = _load_part(each, namespace)
    if isinstance(error, _NAMING):
        with suppress(AttributeError):  # a subclass may work it out itself
            error.name = state.pop("name", None)
    for name, value in state.items():
        if isinstance(slot := getattr(kind, name, None), MemberDescriptorType):
            slot.__set__(error, value)
        else:
            vars(error)[name] = value
    if "response" in stored:
        vars(error)["response"] = _load_response(stored["response"])
    if "request" in stored:
        with suppress(Exception):  # a placeholder may have made it no URL
            _attach_request(error, *stored["request"])
    reply: Any = next((base for base in kind.__mro__ if class_name(base) == _URLLIB_REPLY), None)
    if reply:
        reply.__init__(error, io.BytesIO(), {}, state.get("url"), state.get("code"))  # it is a file too
    return error


def _stand_in(kind: type, stored: Json) -> type:
    message = stored["message"]
    shown = message if issubclass(kind, ValidationError) else f"{kind.__name__}({message!r})"
    members: dict[str, object] = {
        "__repr__": lambda _: shown,
        "__reduce__": lambda _: (load_exception, (stored, {})),  # a pool's worker may have to hand it on
    }
    if _splits_itself(kind):
        members |= {"derive": BaseExceptionGroup.derive, "__repr__": BaseExceptionGroup.__repr__}
    return subclass_saying(kind, message, **members)


def _splits_itself(kind: Any) -> bool:
    """`except*` calls a group's `derive`, which may need an attribute that was not stored."""
    return issubclass(kind, ExceptionGroup) and kind.derive is not BaseExceptionGroup.derive


def _with_error_text(line: Any) -> Json:
    """A validator's own exception counts by its message."""
    context = line.get("ctx", {})
    return line | {"ctx": context | {"error": str(context["error"])}} if "error" in context else line


def _line_error(line: Json) -> Any:
    """As one of pydantic's own if it was, which brings back its link and its context."""
    line = line | {"loc": tuple(line["loc"])}
    with suppress(KeyError, TypeError, ValueError):
        if (
            "url" in line
            and ValidationError.from_exception_data("", [line]).errors()[0]["msg"] == line["msg"]
        ):
            return line
    return line | {"type": PydanticCustomError(line["type"], line["msg"])}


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


def _attach_request(error: BaseException, attribute: str, kind_name: str, method: str, url: str) -> None:
    if not (kind := find_class(kind_name, {}) if kind_name in _REQUESTS else None):
        return
    is_requests = kind_name == _REQUESTS_REQUEST
    request = vars(error)[attribute] = kind() if is_requests else kind(method, url)
    if is_requests:
        vars(request).update(method=method, url=url)
    if (response := vars(error).get("response")) is not None:
        response.request = request
        if is_requests:
            response.url = url
