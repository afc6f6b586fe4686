"""Spanreel in a Jupyter kernel. It runs in a venv of its own, which like most kernels has no ipywidgets."""

import pytest
from jupyter_client.manager import run_kernel

from spanreel.scripted import ScriptedProvider

SETUP = """
import openai, spanreel

client = openai.AsyncOpenAI(base_url="{url}/v1", api_key="dummy")

async def ask(question):
    async with spanreel.session("cell") as run:
        await client.responses.create(model="m", input=question)
    print(run.sql("select output_text, replayed from llm_calls"))
"""


@pytest.fixture
def cell():
    def execute(code):
        messages = []
        kernel.execute_interactive(code, output_hook=lambda message: messages.append(message["content"]))
        return "".join(content.get("text") or content.get("ename", "") for content in messages).strip()

    with ScriptedProvider() as server, run_kernel() as kernel:
        assert execute(SETUP.format(url=server.url)) == ""
        yield execute


def test_cells_record_replay_and_query_and_the_kernel_outlives_a_mismatch(cell):
    assert cell("await ask('Hi')") == "[('echo: Hi', False)]"
    assert cell("await ask('Bye')") == "ReplayMismatch"
    assert cell("await ask('Hi')") == "[('echo: Hi', True)]"
    assert cell("print(spanreel.connect().sql('select count(*) from llm_calls').fetchall())") == "[(1,)]"
