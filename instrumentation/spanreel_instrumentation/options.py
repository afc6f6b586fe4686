"""Every option, defined once. Precedence: argument, CLI flag, SPANREEL_* variable, pyproject.toml."""

import ast
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, ConfigDict, Field, ValidationError

from spanreel_instrumentation.dates import seconds_in
from spanreel_instrumentation.errors import SpanreelError, did_you_mean
from spanreel_instrumentation.frozen import read_as
from spanreel_instrumentation.inputs import names_a_function
from spanreel_instrumentation.project import project_settings

Mode = Literal["auto", "record", "replay", "extend", "passthrough"]
_NEAR_A_PRESET = re.compile(
    r"(?i)(?:credit[-_ ]?)?(e-?mail|card|uuid|timestamp)(?:[-_ ]?(?:number|address))?e?s?"
)


def _seconds(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, str) and (seconds := seconds_in(value)) is not None:
        return seconds
    return value


def _not_months(value: Any) -> Any:
    """Read as minutes, 6M would empty a store."""
    if isinstance(value, str) and re.fullmatch(r"\s*[\d.]+\s*(M|(?i:mo\w*|y\w*))\s*", value):
        raise ValueError("write months and years in days, such as 180d, and minutes as min")
    return value


def _items(value: Any) -> Any:
    """One item, a JSON array, or items between commas that stand outside any brackets."""
    if not isinstance(value, str):
        return value if isinstance(value, list | tuple | set | frozenset) else [value]
    if re.match(r'\s*\[\s*(["{]|\]$)', value):
        return json.loads(value)
    return [item.strip() for item in re.split(r",(?![^(\[{]*[)\]}])", value) if item.strip()]


def _calls(value: Any) -> Any:
    """Like `_items`, for calls whose arguments may hold commas and brackets."""
    if isinstance(value, str) and not value.lstrip().startswith("["):
        with suppress(SyntaxError, ValueError):
            return list(map(ast.unparse, cast(ast.List, ast.parse(f"[{value}]", mode="eval").body).elts))
        return [value]
    return _items(value)


def _table(value: Any) -> Any:
    """A mapping, a JSON object, or `name=value` items."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        return json.loads(value)
    if isinstance(value, str | list | tuple):
        items = re.split(r",\s*(?=[\w.:-]+=)", value) if isinstance(value, str) else value
        if not all("=" in item for item in items):
            raise ValueError("expected name=value")
        return dict(item.split("=", 1) for item in items)
    return value


def _regex(value: str | re.Pattern[str]) -> str:
    if isinstance(value, str) and (near := _NEAR_A_PRESET.fullmatch(value)):
        preset = near[1].lower().replace("-", "")
        if value != preset:  # as a regex it would find nothing, and nobody would be told
            raise ValueError(f"the preset is spelled {preset!r}. For the word itself, write '(?:{value})'")
    try:
        pattern = re.compile(value)
    except (re.error, TypeError) as error:
        raise ValueError(f"not a regular expression ({error})") from None
    flags = "".join(letter for letter in "imsx" if pattern.flags & re.RegexFlag[letter.upper()])
    return f"(?{flags}:{pattern.pattern})" if flags and not isinstance(value, str) else pattern.pattern


def _anchored(path: Path) -> Path:
    """The application may change its folder before the file is read."""
    return path if names_a_function(path) else path.absolute()


Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
Words = Annotated[tuple[str, ...], BeforeValidator(_items)]
Patterns = Annotated[tuple[Annotated[str, BeforeValidator(_regex)], ...], BeforeValidator(_items)]
Variables = Annotated[tuple[Annotated[str, Field(pattern=r"^\w+$")], ...], BeforeValidator(_items)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


def _option(default: Any, description: str, **rules: Any) -> Any:
    return Field(default, description=description, **rules)


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    mode: Mode = _option("auto", "auto, record, replay, extend or passthrough.")
    dir: UserPath = _option(Path(".spanreel/recordings"), "The folder of named recordings.")
    recording_format: Literal["duckdb", "jsonl"] = _option("duckdb", "duckdb or jsonl, for new recordings.")
    record_errors: bool = _option(False, "Save a recording even if a call ended in a passing failure.")
    ttl: Seconds | None = _option(None, "Age at which a recording expires: seconds, or such as 7d.")
    traces: UserPath = _option(Path(".spanreel/traces"), "Where the exporter writes: a folder or a file.")
    retention: Annotated[Seconds | None, BeforeValidator(_not_months)] = _option(
        None, "Age at which a folder store deletes traces."
    )
    max_store_size: ByteSize | None = _option(None, "Size at which a folder store deletes its oldest traces.")
    auto_push: str | None = _option(None, "A lake URL that the exporter pushes finished files to.")

    payloads: Literal["local", "export", "none"] = _option(
        "local", "Where payloads go: local, export or none."
    )
    redact: Patterns = _option((), "More to scrub: email, card or a regex.")
    redact_keys: Words = _option((), "More header, query and JSON field names to scrub.")
    providers: Annotated[dict[str, str], BeforeValidator(_table)] = _option({}, "host=name, for gateways.")
    prices: Annotated[UserPath, AfterValidator(_anchored)] | Callable[..., Any] | None = _option(
        None, "A TOML file of prices, or module:function."
    )

    match: Literal["body", "messages"] = _option(
        "body", "Compare the request's body or its neutral messages."
    )
    match_parameters: bool = _option(True, "Compare temperature and the other sampling parameters.")
    match_headers: Words = _option((), "Request headers to compare too, such as anthropic-beta.")
    ignore_fields: Words = _option((), "JSON paths left out of the comparison.")
    volatile: Patterns = _option((), "Values that may differ: uuid, timestamp, tmp_path or a regex.")
    strict_order: bool = _option(False, "Require calls in their recorded order.")
    allow_unused: bool = _option(False, "Accept recorded calls that the replay never asks for.")
    allow_repeats: bool = _option(False, "Reuse the last answer for a call made more often than recorded.")
    allow_hosts: Words = _option(("default",), "Hosts that are neither stored nor blocked.")
    placeholder_keys: Variables = _option(("default",), "Key variables that replay fills in where unset.")
    semantic: bool | str | Callable[[str, str], float] = _option(
        False, "Accept reworded prompts: true, embeddings or module:function.", union_mode="left_to_right"
    )
    semantic_threshold: float = _option(0.85, "The lowest score that counts as a rewording.", ge=0, le=1)

    freeze_time: bool | str | Annotated[datetime, read_as("datetime")] = _option(
        False, "Start the clock at the recording's time (true) or at a given one.", union_mode="left_to_right"
    )
    skip_sleep: bool | None = _option(None, "Make sleeps return at once. Freezing time turns this on.")
    finish_order: bool = _option(False, "Have concurrent calls finish in their recorded order.")
    simulate_latency: bool = _option(False, "Replay at the recorded pace.")

    faults: Annotated[tuple[Any, ...], BeforeValidator(_calls)] = _option((), "Such as rate_limit(step=1).")
    fork_at_step: int | None = _option(None, "Replay up to this step, then run live.", ge=0)
    fork_at_tool: str | None = _option(None, "Replay up to this tool's first run, then run live.")
    fork_name: str | None = _option(None, "The name that a fork is saved under.")
    live: Annotated[tuple[Literal["llm", "tools"], ...], BeforeValidator(_items)] = _option(
        (), "What runs live while the rest replays: llm or tools."
    )
    override: Annotated[dict[str, Any], BeforeValidator(_table)] = _option(
        {}, "name=value, for live requests."
    )
    allow_lossy: bool = _option(False, "Accept a provider conversion that drops something.")
    max_cost_usd: float | None = _option(None, "Stop the run past this cost.", ge=0)
    max_tokens: int | None = _option(None, "Stop the run past this many tokens.", ge=0)
    max_latency_ms: float | None = _option(None, "Stop the run past this much model time.", ge=0)


_VARIABLES = {f"SPANREEL_{name.upper()}": name for name in Options.model_fields}


def load_options(
    arguments: Mapping[str, Any] | None = None,
    flags: Mapping[str, Any] | None = None,
    defaults: Mapping[str, Any] | None = None,
    project: Path | None = None,
) -> Options:
    """Arguments and flags that are None count as not given."""
    variables = {_VARIABLES[name]: os.environ.get(name) or None for name in os.environ if name in _VARIABLES}
    sources = {
        "the defaults": defaults,
        "[tool.spanreel] in pyproject.toml": project_settings(project or Path.cwd()),
        "a SPANREEL_* variable": variables,
        "a flag": flags,
        "an argument": arguments,
    }
    values, origins = {}, {}
    for origin, source in sources.items():
        for name, value in (source or {}).items():
            if value is not None:
                values[name], origins[name] = value, origin
    try:
        options = Options.model_validate(values)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        if name not in Options.model_fields:
            hint = did_you_mean(name, Options.model_fields)
            raise SpanreelError(f"Unknown option {name!r} in {origins[name]}.{hint}") from None
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise SpanreelError(f"Bad {name} {values[name]!r} in {origins[name]}: {problem}.") from None
    if ((flags or {}).get("mode") or variables.get("mode")) == "replay":
        return _spend_nothing(options)
    return options


def _spend_nothing(options: Options) -> Options:
    for name in ("fork_at_step", "fork_at_tool", "live"):
        if getattr(options, name) not in (None, ()):
            raise SpanreelError(
                f"{name} makes live calls, which mode replay, set by flag or variable, forbids."
            )
    return options.model_copy(update={"mode": "replay"})
