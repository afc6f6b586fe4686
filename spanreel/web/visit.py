"""What a route is given: the request's values, the app's state, and ways to answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import unquote, urlencode

from pydantic import BaseModel, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import Message

from spanreel.web.console import Console
from spanreel.web.jobs import Jobs
from spanreel.web.rendering import render
from spanreel.web.snapshot import Library
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.inputs import MAX_TEXT_BYTES

Model = TypeVar("Model", bound=BaseModel)
View = Callable[["Visit"], Response]


@dataclass
class State:
    place: str
    """The folder or traces being shown, in a word or two."""
    library: Library
    console: Console
    jobs: Jobs


@dataclass
class Visit:
    request: Request
    values: dict[str, str]
    """The form of a POST, or else the query."""

    @property
    def state(self) -> State:
        state: State = self.request.app.state.spanreel
        return state

    def named(self, name: str) -> str:
        """A part of the path, as `run_url` escapes it."""
        return unquote(self.request.path_params[name].replace("~", "%"))

    def parse(self, model: type[Model]) -> Model:
        try:
            return model.model_validate({name: value for name, value in self.values.items() if value})
        except ValidationError as error:
            problem = error.errors()[0]
            raise SpanreelError(f"Bad {problem['loc'][0]}: {problem['msg']}.") from None

    def url_with(self, **changes: object) -> str:
        values = {name: value for name, value in (self.values | changes).items() if value and name != "token"}
        return f"?{urlencode(values)}"

    def page(self, template: str, section: str = "", status: int = 200, /, **context: Any) -> Response:
        frame = {"inline": None, "show_payloads": True, "section": section, "place": self.state.place}
        return HTMLResponse(render(template, visit=self, **frame, **context), status)


def see(url: str) -> Response:
    return RedirectResponse(url, 303)


async def _form(request: Request) -> FormData:
    """Starlette limits each field at most, and not their sum."""
    size = 0

    async def receive() -> Message:
        nonlocal size
        message = await request.receive()
        size += len(message.get("body", b""))
        if size > MAX_TEXT_BYTES:
            raise HTTPException(413, f"The form is larger than {MAX_TEXT_BYTES >> 20} MiB, the limit")
        return message

    return await Request(request.scope, receive).form(max_files=0, max_part_size=MAX_TEXT_BYTES)


class Routes(list[Route]):
    """Views run in worker threads, as they wait on DuckDB."""

    def get(self, path: str) -> Callable[[View], View]:
        return lambda view: self._add(path, "GET", view)

    def post(self, path: str) -> Callable[[View], View]:
        return lambda view: self._add(path, "POST", view)

    def _add(self, path: str, method: str, view: View) -> View:
        async def endpoint(request: Request) -> Response:
            given = await _form(request) if method == "POST" else request.query_params
            # A browser sends every line break in a form as CRLF.
            values = {name: str(value).replace("\r\n", "\n") for name, value in given.items()}
            return await run_in_threadpool(view, Visit(request, values))

        self.append(Route(path, endpoint, methods=[method]))
        return view
