"""What a secret looks like: by its shape or its surroundings, and once it is replaced."""

import hashlib
import re
import string
from collections.abc import Iterator
from functools import lru_cache

from spanreel_instrumentation import private_keys
from spanreel_instrumentation.secret_names import (
    COIN_ADDRESS,
    is_credential_name,
    is_credential_variable,
    is_harmless_name,
    may_be_credential_field,
)

REDACTED = "REDACTED"
PLACEHOLDER = re.compile(r"REDACTED-[a-z]+-[0-9a-f]{8}")
SECRET_PREFIX, FIELD_PREFIX = "REDACTED-secret-", "REDACTED-field-"
SECRET_PLACEHOLDER = re.compile(SECRET_PREFIX + "[0-9a-f]{8}")
MIN_CREDENTIAL_LENGTH = 16

# Each key's prefix, and the rest of it.
_SHAPES = {
    "sk-": r"(?=[\w-]{0,200}?(?:[A-Z]|\d\w{6}|\w{6}\d|\w{20}))[\w-]{20,}",  # no slug: sk-learn-in-a-week
    "sk_": r"(?:live_|test_)?[A-Za-z0-9]{24,}",
    "rk_live_": r"[A-Za-z0-9]{24,}",
    "whsec_": r"[A-Za-z0-9+/]{24,}={0,2}",
    "gsk_": r"[A-Za-z0-9]{20,}",
    "csk-": r"[A-Za-z0-9]{32,}",
    "xai-": r"[A-Za-z0-9]{32,}",
    "pplx-": r"[A-Za-z0-9]{32,}",
    "nvapi-": r"[\w-]{32,}",
    "tvly-": r"[\w-]{24,}",
    "tgp_v1_": r"[\w-]{32,}",
    "lsv2_": r"\w{32,}",
    "hf_": r"[A-Za-z0-9]{30,}",
    "r8_": r"[A-Za-z0-9]{32,}",
    "AIza": r"[\w-]{30,}",
    r"AQ\.": r"[\w-]{40,}",
    r"ya29\.": r"[\w.-]{20,}[\w-]",
    "GOCSPX-": r"[\w-]{20,}",
    "AKIA": r"[A-Z0-9]{16}\b",
    "ASIA": r"[A-Z0-9]{16}\b",
    "ABSK": r"[A-Za-z0-9+/]{60,200}={0,2}(?![\w+/])",
    "bedrock-api-key-": r"[A-Za-z0-9+/]{40,}={0,2}",
    "gh[pousr]_": r"[A-Za-z0-9]{30,}",
    "github_pat_": r"\w{40,}",
    r"SG\.": r"[\w-]{22}\.[\w-]{43}",
    "glpat-": r"[\w-]{20,}",
    "xox[abprs]-": r"[\w-]{20,}",
    r"hv[sbr]\.": r"[\w-]{24,}",
    "auth_tokens/": r"[\w-]{32,}",
    "eyJ": r"[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10,}",
    "org[-_]": r"(?=[A-Za-z]{0,25}\d|[a-z]{0,25}[A-Z])[A-Za-z0-9]{24,26}\b",
}
UNMISTAKABLE_PREFIXES = ("sk-proj-", "sk-svcacct-", "sk-admin-", "sk-ant-", "sk-or-v1-", "github_pat_")
"""Too long to stand in base64 by chance."""
_KEY_STARTS = (
    r"(?<![\w-])",
    r"(?<=\\[nrt])|(?<=\\u[0-9a-fA-F]{4})|(?<=%[0-9A-F]{2})",  # an escape, in text that quotes JSON or a URL
    r"(?<=\[m)|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)|(?<=;\d{3}m)",  # a terminal's colour
    r"(?<=(?<![\w-])[-_])|(?<=(?<![\w-])__)|(?<=\\n-)",  # a diff, Markdown, or a shell's `${KEY:-…}`
    rf"(?<=[-_])(?={'|'.join(UNMISTAKABLE_PREFIXES)}|gh[pousr]_|gsk_|AKIA|AIza)",  # a longer name
)
_KEY = re.compile(f"(?:{'|'.join(_KEY_STARTS)})(?:{'|'.join(map(''.join, _SHAPES.items()))})", re.A)
_ID = re.compile(r"org[-_]\w+|(?!.*-(?:KEY|TEST|DUMMY|FAKE|MOCK)\b)sk(?:-[A-Z0-9]{1,12}){3,}")
# With a digit, or long and in both cases, as an example's `yourPassword` is not.
_PASSWORD_LIKE = (
    r"(?=[^\s/@]{0,128}\d|(?![^\s/@]{0,128}(?i:pass|pwd|secret|change|example|your))"
    r"(?=[^\s/@]{0,128}[a-z])(?=[^\s/@]{0,128}[A-Z])[^\s/@]{12})"
)
# Secrets that are known by their surroundings, each under a literal that is quick to look for.
_IN_CONTEXT = {
    "Bearer ": re.compile(r"Bearer (?=[\w.~+/-]{0,60}\d)([\w.~+/-]{19,}[\w=]=?)", re.A),
    "****": re.compile(r"[Kk]ey(?: provided)?:? ([\w-]{0,20}\*{4,}+[\w-]{2,8})", re.A),
    "@": re.compile(
        rf"/(?:(?<=://)|(?<=:\\/\\/))[\w.%-]{{0,64}}:{_PASSWORD_LIKE}([^\s/@\"'<>{{}}$]{{8,128}})@"
    ),
}
_CONTEXT_HINTS = [(hint.encode(), re.compile(found.pattern.encode())) for hint, found in _IN_CONTEXT.items()]
# The same, in an address. Their literals stand in long words, which are searched anyway.
_IN_ADDRESS = {
    "X-Amz-": re.compile(r"X-Amz-(?:Signature|Security-Token)=([\w%+/=-]{32,})", re.A),
    "X-Goog-": re.compile(r"X-Goog-(?:Signature|Security-Token)=([\w%+/=-]{32,})", re.A),
    "gram.org/": re.compile(r"api\.telegram\.org/(?:file/)?bot([\w:%-]+)", re.A),
    "slack.com/": re.compile(r"hooks\.slack\.com/\w+/(?:\w+/){2,3}([\w-]+)", re.A),
    "azurewebsites": re.compile(r"azurewebsites\.net/[^\s\"'<>]{0,200}?[?&]code=([\w%+/=-]{40,})", re.A),
    "hooks/": re.compile(r"discord(?:app)?\.com/api(?:/v\d+)?/webhooks/\d+/([\w-]+)", re.A),
}
# As in a query, a `.env` file or a connection string. The value must look random, and be no coin's address.
_NAMES_END = "(?i:key|ken|ret|ord|sig|pid|ass|pwd|swd)"
_ASSIGNED = (
    rf"=(?:(?<={_NAMES_END}=)|(?<={_NAMES_END} =)|(?<=KE[YN]_\d=)|(?<=KEY\d=))"
    rf""" ?(?:\\{{0,7}}["'])?(?!{COIN_ADDRESS})(?=[\w%+/-]{{0,64}}\d)"""
)
_BEFORE_A_VALUE = 14
"""The most bytes that `_ASSIGNED` looks at."""
_ASSIGNMENT = re.compile(
    rf"(?<![\w-])([\w-]{{3,64}}+)( ?{_ASSIGNED})"
    # The value is only looked at, as it may be the name in another assignment.
    r"(?=((?=[\w%+/-]{0,64}?[A-Za-z0-9]{12})[\w%+/-]{20,}+={0,2})(?!\.\w|[(\[]))",
    re.A,
)
_SCATTERED_DIGITS = re.compile(r"\d[A-Za-z]{1,32}\d")
_KEY_PREFIX = re.compile(
    "|".join([*_SHAPES, *map(re.escape, _IN_ADDRESS), rf"{_ASSIGNED}[\w%+/-]{{20}}"]).encode()
)
_WORD_BYTES = (string.ascii_letters + string.digits + "_-+/.=%").encode()
_WORDS = bytes(ord("w" if byte in _WORD_BYTES else " ") for byte in range(256))
_LONG_WORD = b"w" * 20
_LONG_WORDS = re.compile(r"[\w+/.=-]{20,}", re.A)
_LONGEST_KEY = 16_384

_SUSPECT = re.compile(
    r"(?i)(key|token|secret|passw(?:or)?d|credentials?|authorization)"
    r"""[\\"']{0,4}(?: ?[:=]| is) ?[\\"']{0,4}"""
    r"(?:bearer |basic )?([\w+/.~!@#$%^&*-]{6,})"
)


@lru_cache(maxsize=4096)
def placeholder(kind: str, value: str) -> str:
    """The hash is slow and short, so that trying candidates is costly and proves little."""
    digest = hashlib.pbkdf2_hmac("sha256", value.encode(errors="replace"), b"spanreel", 1000, 4)
    return f"REDACTED-{kind}-{digest.hex()}"


def count_placeholders(text: str) -> int:
    return len(PLACEHOLDER.findall(text)) if REDACTED in text else 0


def may_hold_secret(data: bytes) -> bool:
    """Whether `find_secrets` is worth running. A regex over all the data would take twenty times as long."""
    words = data.translate(_WORDS) + b" "
    long_words, back = set(), _BEFORE_A_VALUE if ord("=") in data else 0
    start = words.find(_LONG_WORD)
    while start >= 0:
        end = words.find(b" ", start)
        long_words.add(data[start - back if start > back else 0 : end if end - start < 300 else start + 300])
        start = words.find(_LONG_WORD, end)
    if long_words and _KEY_PREFIX.search(b" ".join(long_words)):
        return True
    for hint, pattern in _CONTEXT_HINTS:
        # Looking for one byte is many times faster, and mostly enough.
        if hint[0] in data and data.find(hint) >= 0 and pattern.search(data):
            return True
    return private_keys.may_be_in(data)


def find_secrets(text: str) -> Iterator[tuple[int, int]]:
    if len(text) < 12 or not (may_hold_secret(text.encode(errors="replace"))):
        return
    for word in _LONG_WORDS.finditer(text):
        for match in _KEY.finditer(text, word.start(), min(word.end(), word.start() + _LONGEST_KEY)):
            yield match.span()
    for hint, pattern in (_IN_CONTEXT | _IN_ADDRESS).items():
        if hint in text:
            for match in pattern.finditer(text):
                yield match.span(1)
    for match in _ASSIGNMENT.finditer(text) if "=" in text else ():
        if _assigns_a_secret(*match.groups()):
            yield match.span(3)
    yield from private_keys.find(text)


def _assigns_a_secret(name: str, gap: str, value: str) -> bool:
    """Code and settings also assign paths, ids and phrases to such names, so there it takes more."""
    is_named_so = is_credential_name(name) and not name.lower().endswith(("pass", "pwd"))
    if gap == "=" and (is_named_so or name == "AccountKey"):
        return True
    is_a_variable = name.isupper() and is_credential_variable(name) and not is_harmless_name(name)
    return (is_a_variable or may_be_credential_field(name)) and bool(_SCATTERED_DIGITS.search(value))


def may_be_an_id(secret: str) -> bool:
    """An organisation's, or an article's such as `sk-BLUE-COTTON-SHIRT-XL`, has a key's shape."""
    return bool(_ID.fullmatch(secret))


def suspects(text: str) -> list[str]:
    """Describes, masked, what still looks like a secret."""
    found = {text[start:end]: "key" for start, end in find_secrets(text)}
    for name, value in _SUSPECT.findall(text):
        mixed = re.search(r"\d", value) and re.search("[A-Za-z]", value)
        if mixed and (name.lower().startswith("pass") or (len(value) >= 16 and len(set(value)) >= 10)):
            found.setdefault(value, name.lower())
    return [
        f"{name}: {value[: min(4, len(value) // 5)]}… ({len(value)} characters)"
        for value, name in found.items()
        if REDACTED not in value
    ]
