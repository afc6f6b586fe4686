import signal
import socket

import pytest

from spanreel.web.safety import Guard
from tests.web.conftest import ORIGIN, PORT


def test_every_address_needs_this_launchs_token(tab):
    paths = [route.path.replace("{", "").replace("}", "") for route in tab.app.app.routes]
    assert len(paths) > 20
    for path in paths:
        for token in ("", "wrong", "é", Guard(PORT).token):
            for method in ("GET", "POST"):
                response = tab.stranger().request(
                    method, path, params={"token": token}, headers={"origin": ORIGIN}
                )
                assert response.status_code == 403
                assert tab.guard.token not in response.text + str(response.headers)


def test_the_token_becomes_a_cookie_that_scripts_and_other_sites_do_not_get(tab):
    client = tab.stranger()
    cookie = client.get(tab.guard.url).headers["set-cookie"].lower()
    assert "httponly" in cookie and "samesite=strict" in cookie
    assert client.get("/runs").status_code == 200
    assert tab.guard.token not in client.get("/dashboards", params={"token": tab.guard.token}).text


@pytest.mark.parametrize(
    "host", ["other.test", f"other.test:{PORT}", "127.0.0.1:1", f"127.0.0.1.test:{PORT}"]
)
def test_another_host_is_refused_even_with_the_token(tab, host):
    assert tab.client.get(tab.guard.url, headers={"host": host}).status_code == 403
    assert tab.client.get(tab.guard.url, headers={"host": f"localhost:{PORT}"}).status_code == 200


@pytest.mark.parametrize("origin", [None, "null", "http://other.test", "http://127.0.0.1:1", f"{ORIGIN}0"])
def test_the_cookie_alone_changes_nothing_from_another_origin(tab, origin):
    assert tab.client.post("/jobs/1/stop", headers={"origin": origin} if origin else {}).status_code == 403
    assert tab.client.post("/jobs/1/stop", headers={"origin": ORIGIN}).status_code == 404


def test_a_script_may_send_the_token_in_place_of_an_origin(tab):
    bearer = {"authorization": f"Bearer {tab.guard.token}"}
    assert tab.stranger().post("/jobs/1/stop", headers=bearer).status_code == 404
    assert tab.stranger().post("/jobs/1/stop", headers=bearer | {"origin": "null"}).status_code == 403


@pytest.mark.parametrize("path", ["/", "/nowhere", "/runs?page=0", "/static/base.css"])
def test_every_answer_has_a_strict_policy(tab, path):
    for client in (tab.client, tab.stranger()):
        policy = client.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert not any(word in policy for word in ("unsafe", "http", "*"))


def test_static_files_stay_in_their_folder(tab):
    assert tab.client.get("/static/%2e%2e/safety.py").status_code == 404


def test_ui_names_a_bad_path_or_a_port_in_use(cli):
    handler = signal.getsignal(signal.SIGTERM)
    missing = cli("ui", "nowhere.duckdb", "--no-open")
    assert missing.code == 2 and "nowhere.duckdb does not exist" in missing.err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = cli("ui", "--no-open", "--port", taken.getsockname()[1])
    assert busy.code == 2 and "--port 0" in busy.err
    assert signal.getsignal(signal.SIGTERM) is handler  # or a pool that is forked later may never end
