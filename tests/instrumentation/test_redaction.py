import base64
import json
import random
import subprocess
import sys
import textwrap
from urllib.parse import parse_qs, quote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from spanreel_instrumentation import attributes as attr
from spanreel_instrumentation import payloads
from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.exchange import Failure, Request, Response
from spanreel_instrumentation.redaction import (
    PLACEHOLDER,
    SECRET_PLACEHOLDER,
    Redactor,
    count_placeholders,
    suspects,
)
from spanreel_instrumentation.span import Span, payload_digest
from spanreel_instrumentation.splice import NAME, NESTED, NUMBER
from tests.support import data
from tests.support.streams import FRAMINGS, cut, stream, streamed_text

URL = "https://llm.test/v1/chat/completions"
RANDOM = "Zq8xT3vB7nK2mW9cR4yH6jL1pD5sF0gA"
KEY = f"sk-proj-{RANDOM}"
SHAPELESS = "plain/dummy+credential=42"
VALUE = {"name": "SHOP", "value": SHAPELESS}
GEMINI = "/v1/models/m:generateContent"
CARD = "4242 4242 4242 4242"
places = st.lists(st.integers(0, 5000), max_size=12)
seeded = settings(derandomize=True, deadline=None, max_examples=25)


def sent(redactor, body, url=URL, **headers):
    return json.loads(redactor.request(Request("POST", url, headers, json.dumps(body).encode())).body)


def masked(value):
    return json.loads(PLACEHOLDER.sub("#", json.dumps(value)))


@pytest.mark.parametrize(
    "name",
    [
        *("authorization", "x-api-key", "api-key", "x-goog-api-key", "ocp-apim-subscription-key"),
        *("x-amz-security-token", "helicone-auth", "cf-access-client-secret", "x-portkey-virtual-key"),
        "x-api-key-v2",
    ],
)
def test_a_header_credential_goes_from_everywhere(name):
    headers = {name: f"Bearer {SHAPELESS}" if "auth" in name else SHAPELESS, "x-note": SHAPELESS}
    request = Request("POST", f"{URL}?q={quote(SHAPELESS, safe='')}", headers, f'["{SHAPELESS}"]'.encode())
    body = json.dumps({"error": SHAPELESS}).replace("/", "\\/").encode()
    response = Response(
        401, [("x-echo", SHAPELESS)], [body[:20], body[20:]], [], Failure("broken", "E", SHAPELESS)
    )
    result = Redactor().exchange(request, response)
    assert result[0].headers[name] == "REDACTED"
    assert "credential" not in repr(result)
    assert request.headers["x-note"] == SHAPELESS


def test_each_request_keeps_its_own_length_and_loses_its_own_credential():
    redactor = Redactor()
    for length, name in ((2, "api-key"), (3, "api-key"), (3, "x-api-key")):
        headers = {"content-length": str(length), name: SHAPELESS, "accept": "*/*"}
        clean = redactor.request(Request("POST", URL, dict(headers), b"{}".ljust(length)))
        assert list(clean.headers.items()) == list((headers | {name: "REDACTED"}).items())


def test_cookies_and_accounts_go_and_counters_stay():
    kept = {
        "x-ratelimit-remaining-tokens": "9",
        "x-amzn-bedrock-input-token-count": "3",
        "idempotency-key": "k",
    }
    gone = {"openai-organization": "acme", "openai-project": "p", "anthropic-organization-id": "o"}
    cookies = [("set-cookie", "a=1; Path=/; HttpOnly"), ("set-cookie", "b=2")]
    request, response = Redactor().exchange(
        Request("GET", URL, {"cookie": "a=1"}), Response(200, [*kept.items(), *gone.items(), *cookies])
    )
    assert request.headers == {"cookie": "REDACTED"}
    assert dict(response.headers[:-2]) == kept | dict.fromkeys(gone, "REDACTED")
    assert [value for _, value in response.headers[-2:]] == ["a=REDACTED; Path=/; HttpOnly", "b=REDACTED"]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (f"https://h.test/?key={RANDOM}&alt=sse", "https://h.test/?key=REDACTED&alt=sse"),
        ("https://me:pw@h.test/a@b?api_key=x", "https://REDACTED@h.test/a@b?api_key=REDACTED"),
        ("https://h.test/?X-Amz-Signature=ab&sig=c", "https://h.test/?X-Amz-Signature=REDACTED&sig=REDACTED"),
        ("https://h.test/?key=alpha", "https://h.test/?key=#"),
        (f"https://h.test/{KEY}/a%20b?q=my+{KEY}", "https://h.test/#/a%20b?q=my%20#"),
        *[(url, url) for url in ["https://h.test/?pageToken=2&next_token=CB4QAA&appId=12"]],
        (
            "https://h.test/?appid=KW7T3RJ9AP&otp_token=482913",
            "https://h.test/?appid=REDACTED&otp_token=REDACTED",
        ),
        *[(url, url) for url in ["https://h.test/?pageToken=a&max_tokens=5&author=b&sortKey=c&q=a+b%2c"]],
    ],
)
def test_urls(url, expected):
    assert masked(Redactor().request(Request("GET", url)).url) == expected


def test_key_variables_are_read_at_each_call(monkeypatch):
    redactor = Redactor()
    assert redactor.text(SHAPELESS) == SHAPELESS
    monkeypatch.setenv("MISTRAL_API_KEY", SHAPELESS)
    monkeypatch.setenv("OPENAI_API_KEY", "ollama")
    assert masked(sent(redactor, [f"ollama {SHAPELESS}"], authorization="Bearer ollama")) == ["ollama #"]


@pytest.mark.parametrize(
    "name",
    [
        *(
            "RATES_API_KEY",
            "bot_token",
            "DB_PASSWORD",
            "SECRET_KEY",
            "SHOP_APIKEY",
            "PGPASSWORD",
            "MYSQL_PWD",
        ),
        *("NGROK_AUTHTOKEN", "AZURE_OPENAI_KEY", "OPENAI_API_KEY_2", "ENCRYPTION_KEY", "DB_PASS"),
    ],
)
def test_any_variable_that_is_named_for_a_credential_counts(name, monkeypatch):
    redactor = Redactor()
    assert masked(sent(redactor, [f"{name}={RANDOM}", RANDOM])) == [f"{name}=#", RANDOM]
    monkeypatch.setenv(name, RANDOM)
    url = redactor.request(Request("GET", f"https://h.test/v6/{RANDOM}/latest")).url
    assert masked([url, redactor.json_text(f'"{RANDOM}"')]) == ["https://h.test/v6/#/latest", '"#"']


def test_a_variable_that_holds_no_credential_harms_no_prompt(monkeypatch):
    variables = {
        **dict.fromkeys(("PARTITION_KEY", "TOKEN_NAME", "MODEL", "SECOND_PASS"), RANDOM),
        "DB_PASSWORD": "/run/secrets/db_password",
        "EOS_TOKEN": "<|end_of_the_text|>",
        "BASE_TOKEN": "0x" + "a1" * 20,
        "SHOP_SECRET": "do not tell anyone at all",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert sent(Redactor(), variables) == variables


@pytest.mark.parametrize(
    "key",
    [
        *(
            prefix + RANDOM
            for prefix in ("sk-", "sk-ant-api03-", "gsk_", "AIza", "hf_", "xai-", "ghp_", "ya29.")
        ),
        *("sk-proj-" + RANDOM * 5, "AKIA" + RANDOM[:16].upper(), f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
        *("org-" + RANDOM[:24], "sk-test-" + "a" * 30, f"AQ.Ab8_{RANDOM}-{RANDOM[:13]}", f"whsec_{RANDOM}"),
        *(f"hvs.{RANDOM}", f"auth_tokens/{RANDOM}"),
    ],
)
@pytest.mark.parametrize(
    "before",
    [
        "",
        "key:\n",
        "KEY=",
        "é",
        "raw\\n",
        "https://h.test/keys/",
        "@@\n-",
        "raw\\n-",
        "${KEY:-",
        "__",
        "\x1b[1;32m",
    ],
)
def test_known_shapes(key, before):
    body = {"content": f"{before}{key}.", "arguments": json.dumps({"a": before + key})}
    expected = {"content": f"{before}#.", "arguments": json.dumps({"a": before + "#"})}
    assert masked(sent(Redactor(), body)) == expected


@pytest.mark.parametrize(
    "template",
    [
        "Authorization: Bearer %s",
        "postgres://app:%s@db/x",
        "https://b.test/a.png?X-Amz-Signature=%s&b=1",
        "-----BEGIN RSA PRIVATE KEY-----\n%s\n-----END RSA PRIVATE KEY-----",
        "https://api.telegram.org/bot%s/sendMessage",
        "https://hooks.slack.com/services/T0001/B0002/%s",
        "https://discord.com/api/v10/webhooks/123/%s?wait=true",
        "https://b.test/a.png?sp=r&sig=%s.",
        "REGION=north\nSHOP_API_KEY=%s\nDEBUG=1",
        'SHOP_API_KEY="%s"',
        "export TOKEN='%s'",
        "[default]\naws_secret_access_key = %s\n",
        'client = Shop(password = "%s")',
        json.dumps({"file": json.dumps({"text": 'DB_PASS = "%s"'})}),
        'record = "PRODUCTION2024_SERVICE_API_KEY=%s"',
        'DB_PASSWD="%s" GITHUB_TOKEN_2=',
        "AccountName=shop;AccountKey=%s;",
        "https://shop.azurewebsites.net/api/orders?id=7&code=%s",
    ],
)
def test_secrets_known_by_their_surroundings(template):
    assert masked(sent(Redactor(), [template % (RANDOM * 2)])) == [template % "#"]


@pytest.mark.parametrize(
    "code",
    [
        "token = base64EncodedBearerToken",
        "token = decodeBase64AndSha256Digest(text)",
        'password = "correct horse battery staple 2"',
        f'sell_token = "0x{"a1" * 20}"',
        f'page_token = "{RANDOM}"',
        f'PARTITION_KEY="{RANDOM}"',
        f'css_class = "{RANDOM}"',
        f'if token == "{RANDOM}":',
        'get(secret="projects/123456789012/secrets/staging")',
        'password = "SuperSecretPassword123"',
        f'reset_token = "{RANDOM}"',
        f'EXPECTED_SIG = "{RANDOM}"',
        f"first_pass={RANDOM}",
        "OLD_PWD=/home/user1/Documentation/proj",
    ],
)
def test_an_assignment_of_no_credential_stays(code):
    assert sent(Redactor(), [code]) == [code]


@pytest.mark.parametrize("key", ["sk-proj-" + RANDOM * 5, f"ghp_{RANDOM}"])
@pytest.mark.parametrize("name", ["backup_", "old-key-"])
def test_a_key_that_ends_a_name(name, key):
    assert masked(sent(Redactor(), [name + key])) == [f"{name}#"]


@pytest.mark.parametrize("slash", ["/", "\\/"])
@pytest.mark.parametrize("password", ["hunter2222", "ZqxTvBnKmWcRyH"])
def test_a_password_in_an_address(password, slash):
    body = f'["postgres://app:{password}@db"]'.replace("/", slash).encode()
    assert masked(json.loads(Redactor().request(Request("POST", URL, {}, body)).body)) == [
        "postgres://app:#@db"
    ]


LISTINGS = {
    "a service account": lambda lines: json.dumps({"private_key": "\n".join(lines)}),
    "the same in prose": lambda lines: "It holds " + json.dumps({"private_key": "\r\n".join(lines)}),
    "saved on Windows": "\r\n".join,
    "numbered": lambda lines: "".join(f"{number:6}\t{line}\n" for number, line in enumerate(lines, 995)),
    "removed in a diff": lambda lines: "".join(f"-{line}\n" for line in lines),
    "found by grep": lambda lines: "".join(f"deploy/id.pem:{n}:{line}\n" for n, line in enumerate(lines)),
    "a list": lambda lines: "Read " + repr([f"{line}\n" for line in lines]),
    "a JSON list": lambda lines: json.dumps([f"{line}\n" for line in lines]),
    "as records": lambda lines: json.dumps([{"line": n, "text": line} for n, line in enumerate(lines)]),
    "in source code": lambda lines: "".join(f'    "{line}\\n"\n' for line in lines),
    "quoted and cut off": lambda lines: "".join(f"> {line}\n" for line in lines[:5]),
    "with headers": lambda lines: "\n".join([lines[0], "Version: 2", "Comment: a key", "", *lines[1:]]),
}


@pytest.mark.parametrize("kind", ["PRIVATE KEY", "OPENSSH PRIVATE KEY", "PGP PRIVATE KEY BLOCK"])
@pytest.mark.parametrize("listing", LISTINGS)
def test_a_private_key_however_it_is_listed(listing, kind):
    inner = textwrap.wrap(base64.b64encode(random.Random(0).randbytes(400)).decode(), 64)
    body = {"content": LISTINGS[listing]([f"-----BEGIN {kind}-----", *inner, f"-----END {kind}-----"])}
    scrubbed = sent(Redactor(), body)
    assert f"BEGIN {kind}" in scrubbed["content"]
    assert [
        line for line in inner if line[:12] in scrubbed["content"] or line[-12:] in scrubbed["content"]
    ] == []
    assert sent(Redactor(), scrubbed) == scrubbed


def test_what_stands_between_the_parts_of_a_private_key_is_scrubbed_as_ever():
    line = RANDOM * 2
    parts = [
        f"-----BEGIN PRIVATE KEY-----\n{line}",
        f"{line} ann@example.com",
        {"password": "hunter2!x"},
        line,
    ]
    assert masked(sent(Redactor(["email"]), parts, "https://h.test/")) == [
        *("-----BEGIN PRIVATE KEY-----\n#", f"{line} #", {"password": "#"}, "#")
    ]


def test_code_and_ids_that_are_assigned_like_a_secret_are_spared():
    texts = [
        *(f"?{name}={RANDOM}" for name in ("pageToken", "sort_key", "keyword")),
        *(f"?token=0x{'a1' * 20}", "api_key=AZURE_OPENAI_API_KEY_2", "token=someVeryLongVariableName"),
        *("secret=base64UrlSafeDecodeValue(raw)", "token=oauth2ClientCredentials.value"),
        *("https://api.telegram.org/bot<token>/getMe", "/help-sk-SK-getting-started-with-orders"),
        *("postgres://app:yourOwnPassword@db", "Is it a PRIVATE KEY?"),
        *("postgres://app:ChangeMeInProd@db", f"model_hf_{RANDOM}.bin", f"/user_auth_tokens/{RANDOM}"),
        f"-----BEGIN PRIVATE KEY----- is in {'5f' * 32}, /{'Shop/' * 12}Invoice.java",
    ]
    assert sent(Redactor(), texts) == texts


@pytest.mark.parametrize("is_escaped", [False, True])
@pytest.mark.parametrize(
    "value",
    [
        *(CARD.replace(" ", gap) for gap in "\xa0\u2009\u202f\u2010\u2011\u2013"),
        *("josé@example.com", "ann@my\u2011shop.com"),
    ],
)
def test_personal_data_beyond_ascii(value, is_escaped):
    redactor = Redactor(["email" if "@" in value else "card"])
    body = json.dumps([f"It is {value}."], ensure_ascii=is_escaped).encode()
    _, plain = redactor.exchange(Request("POST", URL), Response(200, [], [body]))
    assert masked(json.loads(plain.body)) == ["It is #."]
    _, streamed = redactor.exchange(Request("POST", URL), stream(next(iter(FRAMINGS)), list(value), []))
    assert PLACEHOLDER.fullmatch(streamed_text(next(iter(FRAMINGS)), streamed.body))


def test_a_partly_masked_key():
    text = "Incorrect API key provided: %s. You can find"
    assert masked(Redactor().text(text % "sk-proj-**********F0gA")) == text % "#"


@pytest.mark.parametrize("framing", FRAMINGS)
@seeded
@given(st.sampled_from([KEY, SHAPELESS, "ann@example.com", CARD]), places, places)
def test_a_value_split_across_a_stream(framing, value, deltas, cuts):
    redactor = Redactor([] if value in (KEY, SHAPELESS) else ["email", "card"])
    request = Request("POST", URL, {"x-api-key": SHAPELESS})
    response = stream(framing, cut(f"It is\n{value}, é.", deltas), cuts)
    result = redactor.exchange(request, response)
    [(placeholder, original)] = redactor.originals.items()
    assert streamed_text(framing, result[1].body) == f"It is\n{placeholder}, é."
    assert original == value
    assert redactor.exchange(*result) == result


def test_an_oauth_exchange():
    form = b"grant_type=authorization_code&code=abc&client_id=app&client_secret=s%26cret"
    request = Request(
        "POST", "https://h.test/token", {"content-type": "application/x-www-form-urlencoded"}, form
    )
    reply = {"echo": RANDOM, "access_token": RANDOM, "refreshToken": "r", "token_type": "Bearer"}
    request, response = Redactor().exchange(request, Response(200, [], [json.dumps(reply).encode()]))
    assert masked(parse_qs(request.body.decode())) == {
        "grant_type": ["authorization_code"], "code": ["#"], "client_id": ["app"], "client_secret": ["#"]
    }  # fmt: skip
    assert masked(json.loads(response.body)) == dict.fromkeys(reply, "#") | {"token_type": "Bearer"}


def test_a_remote_tools_credentials():
    tools = [{"authorization": "abc", "headers": {"X-Api-Key": "def", "Accept": "json"}}]
    assert masked(sent(Redactor(), {"tools": tools}))["tools"] == [
        {"authorization": "#", "headers": {"X-Api-Key": "#", "Accept": "json"}}
    ]
    headers = {"X-Auth-Token": "abc", "X-Shop-Key": "def"}
    assert masked(sent(Redactor(), {"tools": [{"headers": headers}]})) == {
        "tools": [{"headers": dict.fromkeys(headers, "#")}]
    }


def test_a_field_that_is_only_named_like_a_tools_credential_is_spared():
    schema = {"properties": {"api_key": "string", "auth": {"authorization": "string"}}}
    body = {
        "tools": [{"parameters": schema, "headers": {}}],
        "input": [{"arguments": {"password": "mellon"}}],
    }
    assert sent(Redactor(), body) == body


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/responses", {"tools": [{"environment": {"network_policy": {"domain_secrets": [VALUE]}}}]}),
        ("/v1/responses", {"metadata": {"properties": {"headers": {"X-Api-Key": SHAPELESS}}}}),
        ("/v1/containers", {"network_policy": {"domain_secrets": [VALUE]}}),
        ("/v1/chat/completions", {"tools": [{"type": "connector", "authorization": VALUE}]}),
        ("/v1/conversations", {"tools": [{"type": "connector", "authorization": VALUE}]}),
        ("/v1/vaults/v/credentials", {"auth": {"secret_name": "SHOP", "secret_value": SHAPELESS}}),
        (GEMINI, {"tools": [{"exaAiSearch": {"apiKey": SHAPELESS}}]}),
        (GEMINI, {"tools": [{"authConfig": {"apiKeyConfig": {"apiKeyString": SHAPELESS}}}]}),
        (GEMINI, {"tools": [{"auth_config": {"oauth_config": {"access_token": SHAPELESS}}}]}),
        ("/v1/interactions", {"environment": {"env": {"SHOP_TOKEN": SHAPELESS, "REGION": "north"}}}),
        ("/v1/interactions", {"environment": {"env": {"SHOP_TOKEN": {"value": SHAPELESS}}}}),
        ("/v1/interactions", {"environment": {"allowlist": [{"transform": [{"X-Api-Key": SHAPELESS}]}]}}),
        ("/v1/environments", {"env": {"SHOP_TOKEN": SHAPELESS, "REGION": "north"}}),
        ("/v1/agents", {"tools": [{"headers": {"X-Api-Key": SHAPELESS, "X-Routing-Key": "orders"}}]}),
        ("/v1/agents", {"tools": [{"headers": {"Authorization": SHAPELESS}}]}),
        ("/v1/connectors", {"global_headers": {"X-Auth": {"value": SHAPELESS}}}),
        ("/v1beta/credentials", {"type": "environment_variable", **VALUE}),
    ],
)
def test_a_credential_that_the_provider_is_to_use(path, body):
    scrubbed = sent(Redactor(), body, f"https://llm.test{path}")
    assert masked(scrubbed) == json.loads(json.dumps(body).replace(SHAPELESS, "#"))


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        ("/v1/realtime/client_secrets", {"value": f"ek_{RANDOM}", "session": {"model": "gpt-realtime-2025"}}),
        ("/v1/realtime/sessions", {"client_secret": {"value": f"ek_{RANDOM}", "expires_at": 1}}),
        ("/v1/webhooks", {"newSigningSecret": f"ek_{RANDOM}"}),
        ("/v1/tunnels/t/reveal_token", {"tunnel_token": f"ek_{RANDOM}"}),
        (
            "/v1/secret/data/shop",
            {"data": {"data": {"AZURE_API_KEY": f"ek_{RANDOM}", "db_password": "hunter22"}}},
        ),
        ("/secrets/db/?api-version=7.6", {"value": "hunter22", "attributes": {"recoveryLevel": "Purgeable"}}),
    ],
)
def test_a_credential_that_a_service_hands_out(path, reply):
    text = json.dumps(reply)
    asked = Request("GET", f"https://h.test{path}", {}, b"")
    _, scrubbed = Redactor().exchange(asked, Response(200, [], [text.encode()]))
    expected = text.replace(f"ek_{RANDOM}", "#").replace("hunter22", "#")
    assert masked(json.loads(scrubbed.body)) == json.loads(expected)


@pytest.mark.parametrize(
    ("path", "holder"),
    [
        ("/v1/projects/p/secrets/db/versions/latest:access", lambda data: {"payload": {"data": data}}),
        ("/api/v1/namespaces/n/secrets", lambda data: {"items": [{"data": {"DB": data}}]}),
    ],
)
@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("hunter22???>>>\n", "#"),
        ('{"host": "db", "password": "hunter22"}', '{"host": "db", "password": "#"}'),
        ("https://shop1.test/\n", "https://shop1.test/\n"),
    ],
)
def test_a_vaults_secret_in_base64_is_scrubbed_inside_it(path, holder, value, stored):
    def encoded(text):
        return holder(base64.b64encode(text.encode()).decode())

    redactor, url = Redactor(), f"https://h.test{path}"
    scrubbed = sent(redactor, encoded(value), url)
    assert scrubbed == encoded(stored.replace("#", next(iter(redactor.originals), "")))
    assert sent(Redactor(), scrubbed, url) == scrubbed


@pytest.mark.parametrize("value", [b'{"d": "hunter22"}', b"https://h.test/hunter22"])
@pytest.mark.parametrize("name", ["client_secret", "ssn"])
def test_a_field_that_is_named_a_secret_goes_whole_whatever_its_base64_holds(name, value):
    body = {"data": {name: base64.b64encode(value).decode()}}
    assert masked(sent(Redactor(keys=["ssn"]), body, "https://h.test/secrets/db")) == {"data": {name: "#"}}


def test_a_vaults_plain_data_is_not_taken_for_base64():
    body = {"data": {"type": "user", "name": "shop-db", "id": "12345678", "note": "Zoë", "tag": ""}}
    assert sent(Redactor(), body, "https://h.test/credentials/1") == body


def test_an_address_that_is_called_a_secret_is_one():
    assert masked(sent(Redactor(), {"secret": f"https://h.test/{RANDOM}"}, "https://h.test/a")) == {
        "secret": "#"
    }


def test_an_address_in_a_vault_is_no_credential():
    body = {"value": "https://shop1.openai.azure.com/"}
    assert sent(Redactor(), body, "https://h.test/secrets/endpoint") == body


def test_what_is_only_named_like_a_credential_is_spared():
    body = {"authorization": {"value": "approved"}, "env": {"REGION": "north"}, "value": RANDOM}
    body |= dict.fromkeys(("base_token", "next_page_token", "record_key"), RANDOM)
    body |= {"tls_secret": "shop", "needs_password": "sometimes", "reset_password": "https://shop.test/1"}
    assert sent(Redactor(), body, "https://shop.test/v1/payments") == body


def test_another_services_result_at_a_models_path_loses_its_key():
    body = {"result": {"api_key": SHAPELESS}}
    assert masked(sent(Redactor(), body, "https://shop.test/messages")) == {"result": {"api_key": "#"}}


def test_a_named_field_in_a_result_that_is_an_object():
    body = {"input": [{"type": "function_result", "name": "find", "result": {"name": "Ann"}}]}
    [step] = masked(sent(Redactor(keys=["name"]), body, "https://llm.test/v1/interactions"))["input"]
    assert (step["name"], step["result"]) == ("find", {"name": "#"})


def test_schemas_signatures_and_data_are_spared():
    blob = base64.b64encode(random.Random(0).randbytes(90)).decode()
    schema = {"properties": {"password": {"type": "string", "examples": ["a@example.com", CARD]}}}
    body = {
        "tools": [{"function": {"parameters": schema | {"required": ["password"]}}}],
        "response_format": {"json_schema": {"schema": schema}},
        "signature": f"{KEY}==",
        "image": f"data:image/png;base64,{blob}/AIza{RANDOM}+4242424242424242/{blob}",
        "embedding": [0.4242424242424242],
        "created": 4242424242424242,
        "text": "task-0123456789abcdef0123456789 sk-learn-in-a-few-short-steps logo@2x.png 4242424242424241",
    }
    assert sent(Redactor(["email", "card"], ["password"]), body) == body


def test_named_fields_in_arguments_and_results():
    redactor = Redactor(["card"], ["PIN", "address"])
    value = {"pin": 1234, "Address": {"lines": ["a", "b"]}, "card": 4242424242424242, "n": 1, "x": None}
    expected = {"pin": "#", "Address": {"lines": ["#", "#"]}, "card": "#", "n": 1, "x": None}
    assert masked(json.loads(redactor.json_text(json.dumps(value)))) == expected
    body = masked(sent(redactor, {"messages": [{"input": value, "arguments": json.dumps(value)}]}))
    assert body == {"messages": [{"input": expected, "arguments": json.dumps(expected)}]}
    assert masked(json.loads(redactor.json_text("4242424242424242"))) == "#"


@pytest.mark.parametrize("ascii_only", [True, False])
@seeded
@given(st.text(min_size=1, max_size=6))
@example("contraseña")
@example("パスワード")
@example("İl")
@example('a/"b"')
def test_a_named_field_is_found_however_its_name_is_escaped(ascii_only, name):
    text = json.dumps({name: "078-05-1120"}, ensure_ascii=ascii_only).replace("/", "\\/")
    assert masked(json.loads(Redactor(keys=[name]).json_text(text))) == {name: "#"}
    body = sent(Redactor(keys=[name]), {"messages": [{"content": text}]})
    assert masked(json.loads(body["messages"][0]["content"])) == {name: "#"}


@pytest.mark.parametrize("name", [NAME, NESTED, NUMBER])
def test_a_field_that_is_named_like_a_mark_is_a_field(name):
    value = {name: f"use {KEY}", "pin": {name: "1234"}, "other": {name: KEY}}
    expected = {name: "use #", "pin": {name: "#"}, "other": {name: "#"}}
    assert masked(json.loads(Redactor(keys=["pin"]).json_text(json.dumps(value)))) == expected
    assert masked(sent(Redactor(keys=["pin"]), value)) == expected


leaves = st.none() | st.integers() | st.floats(allow_nan=False) | st.text('ab1 "\\\n{[:é')
documents = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text("ab", max_size=2), inner), max_leaves=8
)


@settings(seeded, max_examples=100)
@given(documents, st.sampled_from([r"a\S*", r"\d+", r"[\"\\n]", r".+", r"b*"]))
def test_json_stays_valid_and_a_second_pass_changes_nothing(document, pattern):
    redactor = Redactor([pattern], ["ab"])
    scrubbed = redactor.json_text(json.dumps(document))
    json.loads(scrubbed)
    assert redactor.json_text(scrubbed) == scrubbed


def test_binary_bodies_survive():
    binary = b"\x89PNG\0" + random.Random(1).randbytes(20_000) + b" a@example.com 123"
    redactor = Redactor(["email", r"\d"])
    assert redactor.request(Request("PUT", URL, {}, binary)).body is binary
    part = b'--b\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    body = (
        part % (b"file", binary)
        + part % (b"prompt", b"to b@example.com")
        + part % (b"pin", b"12")
        + b"--b--\r\n"
    )
    request = Request("POST", URL, {"content-type": "multipart/form-data; boundary=b"}, body)
    scrubbed = Redactor(["email"], ["pin"]).request(request).body.decode("latin-1")
    expected = body.replace(b"b@example.com", b"#").replace(b"\n12\r", b"\n#\r")
    assert PLACEHOLDER.sub("#", scrubbed).encode("latin-1") == expected


def test_placeholders_are_distinct_and_the_same_in_every_process():
    text = f"{KEY} {KEY}x a@example.com b@example.com"
    scrubbed = Redactor(["email"]).text(text)
    assert len(set(scrubbed.split())) == count_placeholders(scrubbed) == 4
    assert len(SECRET_PLACEHOLDER.findall(scrubbed)) == 2
    code = f"from spanreel_instrumentation.redaction import *; print(Redactor(['email']).text({text!r}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == scrubbed


def test_a_bad_pattern_is_named():
    with pytest.raises(SpanreelError, match=r"'\(oops'"):
        Redactor(["(oops"])


@pytest.mark.parametrize("intact", [True, False])
def test_a_stored_exchange(intact):
    response = stream("sse", [KEY[:9], KEY[9:]], [30])
    attributes = payloads.exchange_attributes(Request("POST", URL, {"api-key": SHAPELESS}), response)
    attributes |= {attr.OUTPUT_TEXT: SHAPELESS, attr.DIGEST: payload_digest(attributes) if intact else "0"}
    redactor = Redactor()
    span = redactor.span(Span("t", "s", None, "chat", 0, 1, attributes))
    stored = payloads.response_of(span.attributes)
    assert masked([streamed_text("sse", stored.body), span.attributes[attr.OUTPUT_TEXT]]) == ["#", "#"]
    assert len(stored.chunks) == 2
    assert (span.attributes[attr.DIGEST] == payload_digest(span.attributes)) == intact
    assert redactor.span(span) is span


def test_another_tools_span():
    attributes = {
        "input.value": f"use {SHAPELESS}",
        "http.request.header.x_api_key": [SHAPELESS],
        "llm.headers": json.dumps({"Authorization": "Bearer short", "Accept": "*/*"}),
        "gen_ai.request.headers": "{'Authorization': 'Bearer short', 'Accept': '*/*'}",
        "http.url": "https://h.test/?token=short",
        "user.ssn": 123456789,
        "nested": {"list": [KEY]},
        "gen_ai.usage.input_tokens": 5,
    }
    note = [{"name": "exception", "time_ns": 1, "attributes": {"message": KEY}}]
    span = Span("t", "s", None, KEY, 0, 1, attributes, "client", "error", KEY, note, note, {"args": [KEY]})
    redactor = Redactor(keys=["ssn"])
    scrubbed = redactor.span(span)
    for secret in (SHAPELESS, RANDOM, "short", "123456789"):
        assert secret in repr(span)
        assert secret not in repr(scrubbed)
    assert scrubbed.attributes["gen_ai.usage.input_tokens"] == 5
    assert repr(scrubbed).count("*/*") == 2
    assert redactor.span(scrubbed) is scrubbed


@pytest.mark.parametrize(
    ("attributes", "secret"),
    [
        ({"request.headers": {"X-Api-Key": "hunter2"}}, "hunter2"),
        ({"db.password": "hunter2"}, "hunter2"),
        ({"http.url": "https://h.test/?token=hunter2"}, "hunter2"),
        ({"app.Member": 1234}, "1234"),
        ({"app.customer.id": "c-1234"}, "1234"),
        ({"notes": [1, KEY]}, KEY),
        ({"dump": KEY.encode()}, KEY),
        ({attr.TOOL_RESULT: "4242424242424242"}, "4242424242424242"),
    ],
    ids=lambda given: str(given)[:20],
)
def test_a_secret_that_is_alone_in_its_span(attributes, secret):
    span = Span("t", "s", None, "work", 0, 1, attributes | {"gen_ai.member": "kept", "count": 1})
    scrubbed = Redactor(["card"], ["member", "app.customer.id"]).span(span).attributes
    assert secret not in str(scrubbed) and scrubbed["gen_ai.member"] == "kept"


@pytest.mark.parametrize(
    ("value", "learned"),
    [
        (f"AWS4-HMAC-SHA256 Credential={RANDOM}/20260101/s3, Signature=ab", RANDOM),
        ("Basic " + base64.b64encode(f"{RANDOM}:".encode()).decode(), RANDOM),
        (f"id=7; {RANDOM}", f"id=7; {RANDOM}"),
    ],
)
def test_the_credential_inside_an_authorization_is_found_elsewhere(value, learned):
    assert masked(sent(Redactor(), [f"It is {learned}."], authorization=value)) == ["It is #."]


def test_named_parameters_and_a_form_s_credentials():
    kind = {"content-type": "application/x-www-form-urlencoded"}
    request = Request("POST", "https://h.test/?SSN=123&n=1", kind, b"code=DE&x-auth-token=abc&note=a+b")
    clean = Redactor(keys=["ssn"]).request(request)
    assert masked([clean.url, clean.body.decode()]) == [
        "https://h.test/?SSN=#&n=1",
        "code=DE&x-auth-token=#&note=a+b",
    ]


def test_a_pattern_goes_from_a_schema_s_prose_and_not_from_its_names_or_the_model():
    def body(described):
        schema = {"properties": {"ACCT-1": {"description": described}}, "required": ["ACCT-1"]}
        return {"model": "ACCT-1", "tools": [{"function": {"parameters": schema}}]}

    assert masked(sent(Redactor([r"ACCT-\d"]), body("As in ACCT-1."))) == body("As in #.")


def test_a_credential_goes_from_before_the_field_that_shows_it_to_be_one():
    body = {"note": f"Use {SHAPELESS}.", "client_secret": SHAPELESS, "token": "comma"}
    assert masked(sent(Redactor(), body, "https://h.test/apps")) == body | {
        "note": "Use #.",
        "client_secret": "#",
    }


def test_a_named_field_is_spared_only_as_a_quoted_schema_s_property():
    def scrubbed(value):
        return masked(json.loads(Redactor(keys=["ssn"]).json_text(json.dumps(value))))

    assert scrubbed({"properties": {"ssn": {"type": "string", "last": "6789"}}}) == {
        "properties": {"ssn": {"type": "string", "last": "#"}}
    }
    assert scrubbed({"ssn": {"title": "6789", "$type": "6789"}}) == {"ssn": {"title": "#", "$type": "#"}}


def test_only_a_sealed_value_is_spared_in_a_signature_s_field():
    body = {"signature": f"Yours, ann@example.com, who has the key {KEY}"}
    assert masked(sent(Redactor(["email"]), body)) == {"signature": "Yours, #, who has the key #"}


def test_suspects_are_masked():
    text = json.dumps(
        {"db_secret": RANDOM, "note": "my password is hunter22", "max_tokens": 100, "key": "name"}
    )
    assert suspects(text) == ["secret: Zq8x… (32 characters)", "password: h… (8 characters)"]
    assert suspects(Redactor().text(f"key={KEY}")) == []
    harmless = ("password is required", "password: 123456", "key: abcdefgh12", f"token: {'a1' * 10}")
    assert suspects(" ".join(harmless)) == []


@data.needs_data
@pytest.mark.parametrize("wire_file", data.WIRE_FILES)
def test_real_traffic_loses_only_credentials(wire_file):
    stand_ins = {"****-key", "fake", "<redacted>"}
    for conversation in data.conversations(wire_file):
        for exchange in conversation["exchanges"]:
            redactor, original = (
                Redactor(["email", "card"]),
                (data.request_of(exchange), data.response_of(exchange)),
            )
            if redactor.exchange(*original) != original:
                assert redactor.originals
                assert set(redactor.originals.values()) <= stand_ins


def test_records_are_not_joined_like_deltas():
    lines = b"".join(
        json.dumps({"text": text}).encode() + b"\n" for text in ("a@x.com", "b@y.com", "my", KEY)
    )
    request, response = Redactor(["email"]).exchange(
        Request("POST", "https://h.test/export", {}, lines), Response(200, [], [lines])
    )
    assert request.body == response.body
    assert [masked(json.loads(line))["text"] for line in response.body.splitlines()] == ["#", "#", "my", "#"]


def test_a_credential_outlasts_many_others():
    redactor = Redactor()
    body = [*({"password": f"{n:020}"} for n in range(100)), SHAPELESS]
    for _ in range(2):
        assert masked(sent(redactor, body, "https://h.test/users", authorization=SHAPELESS))[-1] == "#"


def test_a_session_cookie_and_a_basic_password_are_credentials():
    basic = "Basic " + base64.b64encode(f"me:{SHAPELESS}".encode()).decode()
    cookie = f"zone=America/Los_Angeles; sessionid={RANDOM}"
    body = sent(Redactor(), [SHAPELESS, RANDOM, "America/Los_Angeles"], authorization=basic, cookie=cookie)
    assert masked(body) == ["#", "#", "America/Los_Angeles"]


@pytest.mark.parametrize(
    ("headers", "fields"),
    [
        ({}, {"tools": [{"retrieval": {"apiAuth": {"apiKeyConfig": {"apiKeyString": "HERE"}}}}]}),
        ({}, {"tools": [{"type": "mcp", "headers": {"Cookie": "session=HERE"}}]}),
        ({}, {"aws_secret_access_key": "HERE"}),
        ({}, {"azure_ad_token": "HERE"}),
        ({}, {"extra_headers": {"api-key": "HERE"}}),
        ({"x-gateway-config": '{"targets": [{"provider": "groq", "api_key": "HERE"}]}'}, {}),
    ],
)
def test_a_credential_that_a_model_call_hands_on_is_scrubbed(headers, fields):
    secret = "Zq8Lr2Vx7Tn4Wb9Kc5Hd3Mf6"
    headers, body = json.loads(json.dumps([headers, json.dumps(fields)]).replace("HERE", secret))
    request = Request("POST", "https://api.openai.com/v1/responses", headers, body.encode())
    clean, _ = Redactor().exchange(request, Response(200, chunks=[b"{}"]))
    assert secret not in repr(clean) and "REDACTED-secret" in repr(clean)
