"""What Python has from 3.14 on."""

import builtins
import concurrent.futures
import subprocess
import sys
from pathlib import Path

import pytest

import spanreel

needs_3_14 = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")
needs_3_15 = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")

SHOP = """
import dataclasses, typing, spanreel

if typing.TYPE_CHECKING:
    from databases import Database

@spanreel.tool
def fetch(number: int, database: Database | None = None) -> Order:
    return Order(number)

def answer(message: str, history: list[Database]) -> str:
    return f"Order {fetch(7).number}"

@dataclasses.dataclass
class Order:
    number: int
"""
SCENARIO = """
agent: {entrypoint: "late_shop:answer", tools: [{name: fetch, mock_response: {number: 8}}]}
steps: [{user_message: "Which?", expectations: [{response_contains: "Order 8"}]}]
"""


@pytest.mark.parametrize(
    "opening", ["from __future__ import annotations", pytest.param("", marks=needs_3_14, id="deferred")]
)
def test_an_annotation_may_name_what_is_not_there_yet(cli, monkeypatch, opening):
    Path("late_shop.py").write_text(opening + SHOP)
    Path("shop.yaml").write_text(SCENARIO)
    monkeypatch.setattr(sys, "path", sys.path[:])
    try:
        assert cli("scenario", "run", "shop.yaml").code == 0
        shop = sys.modules["late_shop"]
        for mode in ("record", "replay"):
            with spanreel.session("order", mode):
                assert shop.fetch(7) == shop.Order(7)
    finally:
        sys.modules.pop("late_shop", None)


@needs_3_14
def test_a_pool_of_interpreters_works_in_a_session():
    with spanreel.session("pool", "passthrough"), concurrent.futures.InterpreterPoolExecutor(1) as pool:
        assert pool.submit(abs, -3).result() == 3


@needs_3_15
def test_a_frozendict_replays():
    @spanreel.tool
    def stock():
        return builtins.frozendict(lamps=(17,))

    for mode in ("record", "replay"):
        with spanreel.session("stock", mode):
            assert repr(stock()) == "frozendict({'lamps': (17,)})"


LAZY = """
import httpx2, spanreel
from spanreel.scripted import ScriptedProvider

with ScriptedProvider() as provider:
    for mode in ("record", "replay"):
        with spanreel.session("lazy", mode) as run:
            body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
            httpx2.post(f"{provider.url}/v1/chat/completions", json=body)
        assert (len(run.calls), len(provider.requests)) == (1, 1)
"""


@needs_3_15
def test_calls_are_captured_when_all_imports_are_lazy():
    subprocess.run([sys.executable, "-X", "lazy_imports=all", "-c", LAZY], check=True)
