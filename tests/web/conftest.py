from contextlib import ExitStack

import pytest
from starlette.testclient import TestClient

from spanreel.web import app
from spanreel.web.safety import Guard
from tests.support.chat import chat
from tests.web.pages import Page

__all__ = ["chat"]

PORT = 8123  # only a name: the test client opens no socket
ORIGIN = f"http://127.0.0.1:{PORT}"


class Tab:
    """A browser tab that has opened the printed address."""

    def __init__(self, state):
        self.state, self.guard = state, Guard(PORT)
        self.app = app.create_app(state, self.guard)
        self.client = self.stranger()
        self.client.get(f"/static/page.js?token={self.guard.token}").raise_for_status()

    def stranger(self):
        return TestClient(self.app, ORIGIN)

    def get(self, url, status=200, /, **query):
        return self._read(self.client.get(url, params=query or None), status)

    def post(self, url, status=200, /, **form):
        return self._read(self.client.post(url, data=form, headers={"origin": ORIGIN}), status)

    def finish(self, url, /, **form):
        """Starts a job, and returns the page that it ends on."""
        started = self.client.post(url, data=form, headers={"origin": ORIGIN}, follow_redirects=False)
        assert started.status_code == 303, Page(started.text).text
        address = started.headers["location"]
        self.state.jobs[address.removeprefix("/jobs/")].thread.join()
        return self.get(address)

    def _read(self, response, status):
        page = Page(response.text)
        assert response.status_code == status, page.text
        page.url = response.url.path
        page.assert_inert()
        return page


@pytest.fixture
def open_tab():
    with ExitStack() as stack:
        yield lambda path=None: Tab(stack.enter_context(app.opened(path)))


@pytest.fixture
def tab(open_tab):
    return open_tab()
