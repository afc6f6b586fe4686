"""Calls that are made outside Python don't go live in replay. The provider is scripted."""

import pytest

import spanreel
from spanreel.scripted import ScriptedProvider
from tests.instrumentation.sdks import KEY
from tests.real.components import PYTEST, debian_program, run_tests, venv_with
from tests.real.framework_agents import NO_TELEMETRY
from tests.support.recording import RECORDING

CLIENTS = (
    *("baml-py", "liter-llm", "tensorzero"),
    *("claude-agent-sdk", "openai-codex", "github-copilot-sdk", "openai-agents"),
)


def test_clients_that_call_from_rust_or_a_program_of_their_own():
    without_program = "--no-binary", "claude-agent-sdk"
    run_tests(venv_with("unseen", *CLIENTS, *without_program, *PYTEST), "tests/real/unseen_app.py")


def test_grpc_and_http_clients_that_connect_from_compiled_code():
    run_tests(venv_with("compiled", "grpcio", "curl_cffi", "primp", *PYTEST), "tests/real/compiled_app.py")


def test_database_drivers_that_connect_from_compiled_code():
    debian_program("mariadb_config", "libmariadb-dev", "pkg-config", "gcc")  # mysqlclient has no Linux wheel
    debian_program("isql", "unixodbc", "tdsodbc")
    drivers = "psycopg[binary]", "psycopg2-binary", "mysqlclient", "pymssql", "pyodbc", "mssql-python"
    drivers += ("mysql-connector-python==9.4.0",)  # the newest one's compiled part needs OpenSSL 3.2
    run_tests(venv_with("databases", *drivers, "sqlalchemy", *PYTEST), "tests/real/databases_app.py")


@pytest.fixture
def litellm(monkeypatch):
    for name, value in NO_TELEMETRY.items():
        monkeypatch.setenv(name, value)
    return pytest.importorskip("litellm")


@pytest.mark.asyncio(loop_scope="module")
@pytest.mark.parametrize("stream", [False, True])
async def test_litellms_messages_api_is_recorded_though_it_prefers_rust(stream, litellm):
    async def ask():
        reply = await litellm.anthropic.messages.acreate(
            *(50, [{"role": "user", "content": "Well?"}], "anthropic/claude-sonnet-4-5"),
            stream=stream,
            api_base=server.url,
            api_key=KEY,
        )
        return str([chunk async for chunk in reply] if stream else reply["content"])

    with ScriptedProvider(lambda prompt: "Yes.") as server:
        for mode in ("record", "replay"):
            with spanreel.session(RECORDING, mode) as run:
                assert "Yes." in await ask()
            assert [call.output_text for call in run.calls] == ["Yes."]
        assert len(server.requests) == 1
        spanreel.instrument()
        try:
            assert "Yes." in await ask()
        finally:
            spanreel.uninstrument()
    in_python, in_rust = server.requests
    assert "accept-encoding" in in_python.headers and "accept-encoding" not in in_rust.headers


def test_replay_blocks_what_litellm_does_only_in_rust(litellm):
    document = {"type": "document_url", "document_url": "data:application/pdf;base64,JVBERg=="}
    with (
        ScriptedProvider() as server,
        pytest.raises(spanreel.ReplayMismatch, match="a model through litellm was blocked"),
        spanreel.session(RECORDING, "replay"),
    ):
        litellm.ocr(model="mistral/mistral-ocr-latest", document=document, api_base=server.url, api_key=KEY)
    assert not server.requests
