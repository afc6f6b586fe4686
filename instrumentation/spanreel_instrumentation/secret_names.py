"""Whether a header, a parameter, a field or a variable is named for a credential."""

import re
from functools import lru_cache

COIN_ADDRESS = r"0x[0-9a-fA-F]{40}(?!\w)"

_CREDENTIAL_NAME = re.compile(
    r"(?:^|-)(?:auth|authorization|authentication|bearer|jwt|credentials?|sig|signature|appid|pwd|pass)$"
    r"|(?:token|secret|passw(?:or)?d|passphrase)$"
    r"|(?:api|access|secret|subscription|app|application|auth|license|private|master)-?key(?:-?id)?$"
)
# Not any name that ends in KEY: a partition, a project or a file has one too.
_CREDENTIAL_VARIABLE = re.compile(
    r"(?:TOKEN(?:_\d)?|SECRET|PASSW(?:OR)?D"
    r"|(?:DB|DATABASE|SQL|POSTGRES|MONGO|REDIS|SMTP|MAIL|FTP|PROXY|ADMIN|ROOT|USER|AUTH)_(?:PASS|PWD)"
    r"|(?:_|^)(?:API|APP|ACCESS|SECRET|PRIVATE|SUBSCRIPTION|ACCOUNT|ADMIN|AUTH|ENCRYPTION|LICENSE|MASTER"
    r"|SERVICE_ROLE|SIGNING|OPENAI|ANTHROPIC|CLAUDE|GEMINI|GROQ|MISTRAL|COHERE|DEEPSEEK|OPENROUTER)"
    r"_?KEY(?:_?\d)?)$"
)
_HARMLESS_NAME = re.compile(
    r"rate-?limit|idempotency|(?:page|pagination|next|continuation|sync|cursor)-?token|cache-key"
)
_RECORDS_KEY = re.compile(
    r"(?:routing|partition|row|sort|range|shard|object|record|message|lookup|primary|group|dedup\w*)-?key$"
)
_COIN = re.compile(f"[A-Za-z]{{2,8}}|{COIN_ADDRESS}")
_VAGUE_NAME = re.compile(r"(?i)(?!.*(?:otp|[m2]fa|sms|verif|reset)).*(?:token|appid)")
_NUMBER_OR_TICKER = re.compile(r"\d{1,10}|\d?[A-Z]{1,6}\d{0,2}")
_PER_REQUEST = re.compile(r"(?i)sig(?:nature)?$|^x-(?:amz|goog)-credential$")
_ACCOUNT_HEADER = re.compile(r"(?:organi[sz]ation|project|(?:org|account|workspace|tenant|team)-id)(?:-id)?$")
_CREDENTIAL_FIELD = re.compile(
    r"(?:(?:access|refresh|id|auth|authorization|session|subject|api|bearer)token|clientsecret|clientassertion"
    r"|codeverifier|password|apikey(?:string)?|apisecret|secret(?:key|value)|privatekey|secretaccesskey|authorization)"
)
# Not any name that ends in "token" or "key": a coin, a document or a record has those too.
_CREDENTIAL_ENDING = re.compile(
    r"(?:^token|^authorization|secret|password"
    r"|(?:access|refresh|auth|api|bearer|session|bot|tunnel|execution|verification)token"
    r"|(?:api|access|secret|private|encryption|signing|subscription|environment)key)$"
)


def _hyphenated(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_.]", "-", name).lower()


@lru_cache(maxsize=2048)
def is_credential_name(name: str) -> bool:
    return bool(_CREDENTIAL_NAME.search(_hyphenated(name))) and not is_harmless_name(name)


def is_credential_variable(name: str) -> bool:
    return bool(_CREDENTIAL_VARIABLE.search(name.upper()))


@lru_cache(maxsize=2048)
def is_key_name(name: str) -> bool:
    """Such as `key` or `sortKey`, which may name a credential or plain data."""
    return name.lower().endswith("key") and not is_harmless_name(name)


def is_harmless_name(name: str) -> bool:
    return bool(_HARMLESS_NAME.search(_hyphenated(name)))


def is_a_records_key(name: str) -> bool:
    return bool(_RECORDS_KEY.search(_hyphenated(name)))


def may_be_data(name: str, value: str) -> bool:
    """As in `sellToken=ETH` or `appid=730`. Unlike a credential, it may not differ from the recording."""
    if is_credential_name(name) and value.lower() in ("true", "false"):
        return True
    if is_credential_field(name):
        return False
    if name.lower().endswith("token") and _COIN.fullmatch(value):
        return True
    return is_credential_name(name) and bool(
        _VAGUE_NAME.fullmatch(name) and _NUMBER_OR_TICKER.fullmatch(value)
    )


def is_per_request(name: str) -> bool:
    """A signature is new each time, so it is not worth looking for elsewhere."""
    return bool(_PER_REQUEST.search(name))


def is_account_header(name: str) -> bool:
    return bool(_ACCOUNT_HEADER.search(name))


@lru_cache(maxsize=2048)
def is_credential_field(name: str) -> bool:
    return bool(_CREDENTIAL_FIELD.fullmatch(_hyphenated(name).replace("-", "")))


@lru_cache(maxsize=2048)
def may_be_credential_field(name: str) -> bool:
    """Such as `token` or `signing_secret`, where only the value can tell."""
    return bool(_CREDENTIAL_ENDING.search(_hyphenated(name).replace("-", "")))
