"""Checks that replay blocks a client. Every server is the test's, on loopback.

With `allow_hosts=[]`, loopback stands for any other host.
"""

import asyncio
import socketserver
import threading
from contextlib import suppress

import pytest

import spanreel
from tests.support.recording import RECORDING

HOST = "127.0.0.1"


@spanreel.tool
def anything():
    return 1


def replaying(act, *allowed):
    with spanreel.session(RECORDING, "record"):
        anything()
    with spanreel.session(RECORDING, "replay", allow_hosts=list(allowed)):
        anything()
        return asyncio.run(done) if asyncio.iscoroutine(done := act()) else done


def assert_blocked_unless_allowed(connect, *hung_up):
    """`connect` takes the port of a server that hangs up, at which the client raises one of `hung_up`."""
    seen = []
    with socketserver.TCPServer((HOST, 0), lambda *_: seen.append(1)) as server:
        port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            with pytest.raises(spanreel.ReplayMismatch, match=f"connection to {HOST}:{port} was blocked"):
                replaying(lambda: connect(port))
            assert not seen
            with suppress(*hung_up):
                replaying(lambda: connect(port), f"{HOST}:{port}")
            assert seen
        finally:
            server.shutdown()
