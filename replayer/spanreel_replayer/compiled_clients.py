"""Extends the guard to gRPC and HTTP clients that connect from compiled code, by asking where each goes."""

import os
import re
from functools import partial
from typing import Any
from urllib.parse import urljoin

from spanreel_instrumentation.patching import Patches
from spanreel_instrumentation.providers import address_of
from spanreel_instrumentation.seams.grpc import refuse_a_model_call, wrap_calls
from spanreel_replayer.guard import check

compiled_clients = Patches()
_wrap = partial(compiled_clients.wrap, optional=True)

_OTLP = "/opentelemetry.proto."
_GRPC_ON_THIS_MACHINE = ("unix:", "unix-abstract:", "vsock:")
_GRPC_RESOLVER = re.compile(r"^(?:[\w+-]+://[^/]*/|dns:|ipv[46]:)")
_CURLOPT_URL = 10002
_VERBS = ("get", "head", "options", "delete", "post", "put", "patch")


def _check_url(url: str, usual_scheme: str) -> None:
    __tracebackhide__ = True
    host, port = address_of(url if "://" in url else f"{usual_scheme}://{url}")
    if host:
        check(host, port)


@partial(wrap_calls, compiled_clients)
def _grpc_call(wrapped: Any, stub: Any, args: Any, kwargs: Any) -> Any:
    """Each call is checked, so a channel from before the session is too."""
    __tracebackhide__ = True
    refuse_a_model_call(method := stub._method.decode())  # which has better advice than the guard
    target = os.fsdecode(getattr(stub, "_target", None) or getattr(stub._channel, "target", ""))
    if not (method.startswith(_OTLP) or target.startswith(_GRPC_ON_THIS_MACHINE)):
        for address in _GRPC_RESOLVER.sub("", target).split(","):
            _check_url(address, "https")
    return wrapped(*args, **kwargs)


@_wrap("curl_cffi.curl", "Curl.setopt")
def _curl_option(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    given = dict(zip(("option", "value"), args, strict=False)) | kwargs
    if given.get("option") == _CURLOPT_URL and given.get("value"):
        _check_url(os.fsdecode(given["value"]), "http")
    return wrapped(*args, **kwargs)


def _primp_request(url_place: int, wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    url = args[url_place] if len(args) > url_place else kwargs.get("url", "")
    _check_url(urljoin(getattr(client, "base_url", None) or "", str(url)), "http")
    return wrapped(*args, **kwargs)


for _owner in ("", "Client.", "AsyncClient."):
    _wrap("primp", *(_owner + verb for verb in _VERBS))(partial(_primp_request, 0))
    _wrap("primp", f"{_owner}request")(partial(_primp_request, 1))
