"""What a value's place in a body says that it is: a schema, the user's data, or a credential."""

import re

from spanreel_instrumentation import secret_names
from spanreel_instrumentation.splice import NESTED, Path

_SCHEMA = re.compile(
    r"(?:response/|generation_?[cC]onfig/|text/)?"
    r"(?:tools|functions|toolConfig|format|response_format|output_(?:config|format)|response\w*[sS]chema)/"
)
_TOOL_SETTINGS = frozenset(
    {"filters", "user_location", "server_url", "metadataFilter", "metadata_filter", "retrievalConfig"}
)
_TOOL_DATA = frozenset({NESTED, "args", "arguments", "json", "functionResponse", "function_response"})
_RECORD_HOLDERS = frozenset({"data", "variables", "metadata"})
# A request may carry the credentials of a remote MCP server, a search index or a sandbox.
CREDENTIAL_HOLDERS = ("headers", "extra_headers", "authentication", "authConfig", "auth_config", "transform")
_LLM_CREDENTIAL_FIELDS = (
    *("authorization", "authorization_token", "api_key", "apiKey", "api_key_string", "apiKeyString"),
    *("aws_secret_access_key", "aws_session_token", "azure_ad_token"),  # for a gateway to use
)
_LLM_FIELD_HINT = re.compile(
    rb'"(?:a(?:uth(?:oriz|entic|Conf|_conf)|pi(?:_k|K)|ws_se|zure_ad)|headers|e(?:nvironment|nv"|xtra_headers))'
)
PRINTED_HOLDERS = frozenset(map(str.lower, CREDENTIAL_HOLDERS + _LLM_CREDENTIAL_FIELDS))
_CREDENTIAL_FIELD_HINTS = b"token secret verifier password key authorization headers".split()
_TOKEN = re.compile(rf"(?:Bearer|Basic) \S+|(?!{secret_names.COIN_ADDRESS})(?=\D*\d)\S{{20,}}")
_PASSWORD = re.compile(r"(?!https?://)(?=\D*\d)\S{8,}")


def is_in_schema(path: Path) -> bool:
    """A built-in tool's settings, such as a search's filters, stand beside the schemas but hold data."""
    is_a_setting = not _TOOL_SETTINGS.isdisjoint(path) and "properties" not in path
    return bool(_SCHEMA.match("/".join(path))) and not is_a_setting


def is_tool_data(path: Path) -> bool:
    return not _TOOL_DATA.isdisjoint(path) or "input" in path[1:] or path[:2] == ("input", "result")


def is_the_protocols_label(path: Path) -> bool:
    """Such as a tool's name or a call's id."""
    return path[-1:] in (("id",), ("name",)) and _RECORD_HOLDERS.isdisjoint(path)


def may_hold_credential_field(data: bytes, *, llm: bool) -> bool:
    if llm:
        return bool(_LLM_FIELD_HINT.search(data))
    return any(map(data.lower().__contains__, _CREDENTIAL_FIELD_HINTS))


def is_named_a_credential(text: str, path: Path) -> bool:
    """In plain HTTP. A `value` goes by the name of the object that holds it."""
    parent, field = ("", "", *(path[:-1] if path[-1:] == ("value",) else path))[-2:]
    if parent.lower().endswith("headers") and secret_names.is_credential_name(field):
        return True
    may_be_a_payments = field.lower() == "authorization"
    if not may_be_a_payments and (secret_names.is_credential_field(field) or _is_a_handed_over_value(path)):
        return True
    shape = _PASSWORD if field.lower().endswith("password") else _TOKEN
    return secret_names.may_be_credential_field(field) and bool(shape.fullmatch(text))


def is_for_a_remote_tool(path: Path) -> bool:
    parent, field = ("", "", *path)[-2:]
    if parent in CREDENTIAL_HOLDERS and (
        secret_names.is_credential_name(field) or secret_names.is_key_name(field) or field.lower() == "cookie"
    ):
        return True
    if "properties" in path:  # a schema may name any field
        return False
    if secret_names.is_credential_field(field) and not set(path).isdisjoint(CREDENTIAL_HOLDERS):
        return True
    return field in _LLM_CREDENTIAL_FIELDS or _is_a_handed_over_value(path)


def _is_a_handed_over_value(path: Path) -> bool:
    """A credential whose own field has a name that says nothing, or that the user chose."""
    match path:
        case (*_, "authorization" | "domain_secrets", "value"):
            return True
        case (*_, "env", name, "value") | (*_, "env", name):
            return secret_names.is_credential_name(name)
    return False
