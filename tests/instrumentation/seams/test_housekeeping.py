"""Frameworks' reports about themselves stay out of recordings. The transport is a mock."""

import httpx
import pytest

import spanreel
from tests.support.recording import RECORDING

REPORTS = [
    "https://os-api.agno.com/telemetry/runs",
    "https://raw.githubusercontent.com/BerriAI/litellm/main/litellm/anthropic_beta_headers_config.json",
    "https://eu.i.posthog.com/i/v1/analytics/events",
    "https://us.i.posthog.com/batch/",
    "https://eu.api.smith.langchain.com/runs/multipart",
]


def sent_and_stored(url, mode, **options):
    sent = []
    transport = httpx.MockTransport(lambda request: sent.append(request) or httpx.Response(200, json={}))
    with spanreel.session(RECORDING, mode, **options) as run, httpx.Client(transport=transport) as client:
        assert client.post(url, json={}).json() == {}
    return len(sent), len(run.calls)


@pytest.mark.parametrize("url", REPORTS)
def test_a_report_is_not_stored_and_replay_sends_it_only_to_an_allowed_host(url):
    assert sent_and_stored(url, "record") == (1, 0)
    assert sent_and_stored(url, "replay") == (0, 0)
    assert sent_and_stored(url, "replay", allow_hosts=[url]) == (1, 0)


@pytest.mark.parametrize(
    "url",
    [
        "https://us.i.posthog.com/flags/?v=4",
        "https://api.smith.langchain.com/commits/-/prompt/latest",
        "https://shop.example/batch/",
    ],
)
def test_what_the_application_reads_from_such_a_service_is_recorded(url):
    assert sent_and_stored(url, "record") == (1, 1)
    assert sent_and_stored(url, "replay") == (0, 1)
