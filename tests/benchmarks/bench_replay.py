"""Replay beside cassetter and vcrpy: per call, opening, a tool, a miss, and size on disk.

Times are CPU time, as ratios to the bare openai SDK over an in-memory transport, measured around each round.
"""

import json
import os
import random
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import cassetter
import httpx2
import openai
import vcr

import spanreel
from spanreel.scripted import ScriptedProvider

# The peers compare bodies too. By default they don't, and so serve the wrong answer.
# cassetter gets TOML, its quicker format: it refuses to load 10,000 of these calls as YAML.
TOOLS = {
    "Spanreel": lambda name, mode: spanreel.session(f"{name}.duckdb", mode),
    "cassetter": lambda name, mode: cassetter.use_cassette(
        f"{name}.cassetter.toml",
        record_mode="all" if mode == "record" else "none",
        match_on=["method", "uri", "json_body"],
    ),
    "vcrpy": lambda name, mode: vcr.use_cassette(
        f"{name}.vcr.yaml",
        record_mode="all" if mode == "record" else "none",
        match_on=["method", "uri", "body"],
    ),
}
ANSWER = "The order left the warehouse on Monday and should arrive within three working days. " * 3
SYSTEM = {"role": "system", "content": "You are a support agent for a furniture shop. Be brief and exact."}


def cpu(action):
    start = time.process_time()
    action()
    return time.process_time() - start


class Load:
    def __init__(self, provider, stream):
        self.stream = stream
        self.client = openai.OpenAI(base_url=provider.url, api_key="dummy", max_retries=0)
        sample = self.client.chat.completions.with_streaming_response.create(**self.body(0))
        with sample as reply:
            headers, content = list(reply.headers.raw), reply.read()
        chunks = [event + b"\n\n" for event in content.split(b"\n\n")[:-1]] if stream else [content]
        transport = httpx2.MockTransport(
            lambda _: httpx2.Response(200, headers=headers, content=iter(chunks))
        )
        # The same headers and client settings, so that only the reply's source differs.
        self.bare = self.client.copy(http_client=openai.DefaultHttpxClient(transport=transport))

    def body(self, number):
        messages = [SYSTEM, {"role": "user", "content": f"Where is order {number}?"}]
        return {"model": "gpt-4o-mini", "messages": messages, "stream": self.stream}

    def ask(self, numbers, client=None):
        for number in numbers:
            reply = (client or self.client).chat.completions.create(**self.body(number))
            assert list(reply) if self.stream else reply.choices

    def bare_call(self, count=100):
        return cpu(lambda: self.ask(range(count), self.bare)) / count


def replay_round(tool, name, load, numbers):
    """Per call, and opening, both in bare calls."""
    before, start = load.bare_call(len(numbers)), time.process_time()
    with suppress(spanreel.ReplayMismatch), TOOLS[tool](name, "replay") as session:  # most calls go unused
        load.ask(numbers[:1])
        opening = time.process_time() - start
        each = cpu(lambda: load.ask(numbers[1:])) / len(numbers[1:])
    assert tool != "Spanreel" or session.report.replayed == len(numbers)
    bare = (before + load.bare_call(len(numbers))) / 2
    return each / bare, opening / bare


def per_call(provider, tools):
    print(f"{'Replay, per call':<24}" + "".join(f"{tool:>12}" for tool in tools))
    for stream, size in [*((False, size) for size in (10, 100, 1000, 10_000)), (True, 10), (True, 10_000)]:
        load, name, results = Load(provider, stream), f"{size}-{stream}", {}
        # The peers would take many minutes over the largest.
        for tool in tools if size <= 1000 else tools[: 1 if stream else 2]:
            with TOOLS[tool](name, "record"):
                load.ask(range(size))
            provider.requests.clear()
            slow = size > {"vcrpy": 100, "cassetter": 1000}.get(tool, 1000 if stream else size)
            rounds = (1 if tool == "vcrpy" else 3) if slow else {10: 201, 100: 51}.get(size, 21)
            # Enough calls to include Spanreel's share of fetching a large file's pages.
            count = min(size, {"vcrpy": 10, "cassetter": 100}.get(tool, 500 if stream else 2048))
            starts = [random.Random(seed).randint(0, size - count) for seed in range(rounds)]
            samples = [range(start, start + count) for start in starts]
            found = [replay_round(tool, name, load, numbers) for numbers in samples]
            results[tool] = [median(column) for column in zip(*found, strict=True)]
            assert not provider.requests
        label = f"{size:,} {'streamed' if stream else 'plain'}"
        print(f"{label:<24}" + "".join(f"{each:>11.2f}x" for each, _ in results.values()), flush=True)
        if size == 10_000 and not stream:
            times = "".join(f"{opening / results['Spanreel'][1]:>11.1f}x" for _, opening in results.values())
            print(f"{'  opening, to Spanreel':<24}{times}")


def whole_session(load):
    def replay():
        with spanreel.session("1000-False.duckdb", "replay"):
            load.ask(range(1000))

    ratio = median(cpu(replay) / 1000 / load.bare_call(1000) for _ in range(5))
    print(f"1,000 calls, with the session's opening and closing: {ratio:.2f}x")


def miss(load):
    """With the opening of the recording."""
    ratios = []
    for _ in range(7):
        before, start = load.bare_call(250), time.process_time()
        with suppress(spanreel.ReplayMismatch), spanreel.session("10000-False.duckdb", "replay"):
            try:
                load.ask(["five"])
            finally:
                cost = time.process_time() - start
        ratios.append(cost / ((before + load.bare_call(250)) / 2))
    print(f"A miss among 10,000 calls: {median(ratios):.0f} bare calls")


def tool_call(load):
    @spanreel.tool
    def look_up(order):
        return {"order": order, "status": "shipped", "items": ["lamp", "desk"]}

    ratios = []
    for mode in ["record"] + ["replay"] * 9:
        with spanreel.session("tool.duckdb", mode):
            each = cpu(lambda: [look_up(number) for number in range(1000)]) / 1000
        ratios.append(each / load.bare_call(300))
    print(f"A replayed tool: {median(ratios[1:]):.3f} bare calls")


def size_on_disk():
    """Each turn adds about 1.3 KB of prose, drawn from Python's own manual."""
    from pydoc_data.topics import topics

    words = iter(" ".join(topics.values()).split())
    turns = [[" ".join(next(words) for _ in range(count)) for count in (60, 140)] for _ in range(100)]
    for tool in ("Spanreel", "vcrpy"):
        with ScriptedProvider([answer for _, answer in turns]) as provider, TOOLS[tool]("chat", "record"):
            client, messages = openai.OpenAI(base_url=provider.url, api_key="dummy"), [SYSTEM]
            for question, _ in turns:
                messages.append({"role": "user", "content": question})
                reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages)
                messages.append(json.loads(reply.choices[0].message.to_json()))
    ours, theirs = (Path(name).stat().st_size for name in ("chat.duckdb", "chat.vcr.yaml"))
    print(f"100 turns: {ours / 1e3:,.0f} KB, VCR YAML {theirs / 1e3:,.0f} KB, {theirs / ours:.0f}x smaller")


def main():
    with tempfile.TemporaryDirectory() as folder, ScriptedProvider(lambda prompt: ANSWER) as provider:
        os.chdir(folder)
        per_call(provider, ["Spanreel"] if "--alone" in sys.argv else list(TOOLS))
        for measure in (whole_session, miss, tool_call):
            measure(Load(provider, stream=False))
        size_on_disk()


if __name__ == "__main__":
    main()
