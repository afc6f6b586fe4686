"""What agent frameworks pass to a tool beside the model's arguments. It is full of each run's own ids."""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeVar

Entry = TypeVar("Entry")

# By package and class, with the attributes under which each carries the application's state.
_CONTEXTS = {
    ("agent_framework", "FunctionInvocationContext"): ("session.state",),
    ("agents", "RunContextWrapper"): ("context",),
    ("agno", "Agent"): ("session_state",),
    ("agno", "RunContext"): ("session_state", "dependencies"),
    ("agno", "Team"): ("session_state",),
    ("google", "ReadonlyContext"): ("actions",),
    ("langchain_core", "BaseCallbackManager"): (),
    ("langchain_core", "BaseRunManager"): (),
    ("langgraph", "Runtime"): ("context",),
    ("langgraph", "ToolRuntime"): ("context",),
    ("livekit", "RunContext"): (),
    ("pydantic_ai", "RunContext"): ("deps",),
    ("strands", "ToolContext"): ("agent.state._data",),
}
_LANGCHAIN_CONFIG = {"callbacks", "configurable", "metadata", "tags"}
_LANGGRAPHS_OWN = ("__", "checkpoint_", "thread_id")


def listed_for(kind: type, table: Mapping[tuple[str, str], Entry]) -> Entry | None:
    """The entry of the nearest base class. Going by package and name imports no framework."""
    names = ((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)
    return next((table[name] for name in names if name in table), None)


@lru_cache(maxsize=1024)
def _state_paths(kind: type) -> tuple[str, ...] | None:
    return listed_for(kind, _CONTEXTS)


def is_run_context(value: Any) -> bool:
    kind: Any = type(value)
    return _state_paths(kind) is not None


def applications_part(argument: Any) -> Any:
    """Of LangChain's `RunnableConfig`, which is a plain dict, only what the application configured."""
    is_config = type(argument) is dict and argument.keys() >= _LANGCHAIN_CONFIG
    if not (is_config and isinstance(given := argument["configurable"], dict)):
        return argument
    return {"configurable": {key: given[key] for key in given if not str(key).startswith(_LANGGRAPHS_OWN)}}


def state_in(name: str, argument: Any) -> dict[str, Any]:
    """The application's own objects in an argument, each under the name that the tool reaches it by."""
    kind: Any = type(argument)
    if (paths := _state_paths(kind)) is None:
        return {name: applications_part(argument)}
    found = {}
    for path in paths:
        with suppress(AttributeError):
            found[f"{name}.{path.partition('._')[0]}"] = attrgetter(path)(argument)
    return found
