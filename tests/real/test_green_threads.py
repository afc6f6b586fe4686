"""gevent and eventlet, with and without their patches of the standard library."""

import subprocess

import pytest

from spanreel.scripted import ScriptedProvider
from tests.real.components import venv_with

APP = """
{prelude}
import sys

import requests
import spanreel

url, mode = sys.argv[1:]
address = ("127.0.0.1", int(url.rpartition(":")[2]))


def ask():
    body = {{"model": "gpt-4o-mini", "messages": [{{"role": "user", "content": "hello"}}]}}
    print(requests.post(url + "/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"])


with spanreel.session("green", mode):
    wait(spawn(ask))
    socket.create_connection(address).close()
try:
    with spanreel.session("green", mode, allow_hosts=[]):
        wait(spawn(ask))
        socket.create_connection(address).close()
except spanreel.ReplayMismatch as error:
    print("blocked" if "was blocked" in str(error) else error)
"""
GEVENT = "from gevent import Greenlet, socket, spawn; wait = Greenlet.get"
EVENTLET = (
    "from eventlet import spawn; from eventlet.green import socket; wait = lambda thread: thread.wait()"
)
PRELUDES = {
    "gevent": GEVENT,
    "gevent, patched": f"from gevent import monkey; monkey.patch_all(); {GEVENT}",
    "eventlet": EVENTLET,
    "eventlet, patched": f"import eventlet; eventlet.monkey_patch(); {EVENTLET}",
}


@pytest.mark.parametrize("kind", PRELUDES)
def test_a_green_threads_call_replays_and_its_socket_is_guarded(kind):
    python = venv_with("green-threads", "gevent", "eventlet", "requests")
    with ScriptedProvider() as provider:
        for mode, ending in (("record", ""), ("replay", "blocked\n")):
            command = [python, "-c", APP.format(prelude=PRELUDES[kind]), provider.url, mode]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            assert done.stdout == "echo: hello\n" * 2 + ending, done.stderr
    assert len(provider.requests) == 2
