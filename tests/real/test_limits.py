"""Input past each limit in docs/limits.md is refused under a memory cap, and no stored span is lost.

Most inputs are, or unpack to, several times the cap, so code that reads one whole fails here.
"""

import base64
import gzip
import http.client
import json
import os
import re
import select
import subprocess
import sys
import zlib
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import repeat
from pathlib import Path
from random import Random

import brotli
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanreel_exporter.lines import HEADER
from spanreel_exporter.otlp import encode_request
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation import attributes as attr
from tests.support.capped import capped, capped_python
from tests.support.spans import llm, save, span
from tests.support.zstd import zstd

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA and sparse files")

DOCS = Path(__file__).parents[2] / "docs" / "limits.md"
MIB, GIB = 1 << 20, 1 << 30
SECONDS = 120
STORE = "store.jsonl"
STORED = llm(prompt="Hello", answer="Hi")


def sparse(name, start=b"", size=8 * GIB):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(start)
    os.truncate(name, size)
    return name


def file(content, name="input"):
    Path(name).write_bytes(content)
    return name


def bomb():
    """4 GiB of spaces, in 4 MB of gzip."""
    return gzip.compress(b" " * MIB) * 4096


def brotli_bomb():
    """2 GiB of zeros."""
    packer = brotli.Compressor(quality=2)
    return b"".join(map(packer.process, repeat(bytes(MIB), 2048))) + packer.finish()


def zstd_bomb():
    """4 GiB of zeros."""
    return zstd.compress(bytes(8 * MIB)) * 512


def cassette(encoding, body, calls):
    """Aliases repeat the body."""
    first = f"&r {{status: 200, headers: {{content-encoding: {encoding}}}, body: !!binary %b}}".encode()
    call = b"- {request: {method: GET, uri: 'http://a.test', body: ''}, response: %b}\n"
    return b"interactions:\n" + call % (first % base64.b64encode(body)) + call % b"*r" * (calls - 1)


def aliases():
    return ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))).encode()


def small_spans_of_a_large_resource():
    """Under 1 MiB as a request, and 4 GB as rows."""
    request = ExportTraceServiceRequest()
    resource = request.resource_spans.add()
    resource.resource.attributes.add(key="big").value.string_value = " " * 400_000
    spans = resource.scope_spans.add().spans
    for number in range(1, 10_001):
        spans.add(trace_id=b"t" * 16, span_id=number.to_bytes(8))
    return request.SerializeToString()


def nested_attribute(is_json):
    return encode_request([span(extra={"deep": json.loads('{"a":' * 40 + "1" + "}" * 40)})], is_json)


def run(command, status, **settings):
    done = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS, check=False, **settings)
    assert done.returncode == status, done.stderr[-2000:]
    return done.stderr


def refused(*arguments, **settings):
    return run(capped(*arguments), 2, **settings)


def importing(name):
    return refused("import", file(encode_request([span()], False), "good.pb"), name, "-o", STORE)


def with_options(name):
    assert name == "pyproject.toml"
    return refused("list")


def endless_query():
    with Path("/dev/zero").open("rb") as zeros:
        return refused("sql", "-", STORE, stdin=zeros)


def exporting(store, spans):
    """Gives the exporter's warnings. `spans` is Python source."""
    code = f"""
from spanreel import DuckDBSpanExporter
from tests.support.spans import llm
exporter = DuckDBSpanExporter({store!r})
for span in {spans}:
    exporter.store(span)
"""
    return run(capped_python(code), 0, env=os.environ | {"PYTHONPATH": str(DOCS.parents[1])})


def full_store():
    old = Path(sparse("traces/20200101T000000Z-1-00000000.duckdb", size=10 * GIB))
    warnings = exporting("traces", "[llm(prompt='Hello')]")
    [[new]] = map(read_spans, set(old.parent.glob("*.duckdb")) - {old})
    assert attr.REQUEST_BODY not in new.attributes and old.stat().st_size == 10 * GIB
    return warnings


def full_spools(spans):
    """Another version's spool is never compacted."""
    sparse(f".{STORE}.spool/other.spool", b"other", GIB)
    return exporting(STORE, spans)


@contextmanager
def serving(*arguments):
    """Gives a way to start a POST. The server must outlive the block, and print no traceback."""
    command = capped(*arguments, "--port", 0)
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server,
        ExitStack() as connections,
    ):
        try:
            port, token = re.search(r":(\d+)/(\?token=\S+)?", server.stdout.readline()).groups("")

            def post(path, body, headers):
                connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=SECONDS)
                connections.enter_context(closing(connection))
                with suppress(ConnectionError):  # it may answer and close before the body ends
                    connection.request("POST", path + token, body, headers)
                return connection

            yield post
            assert server.poll() is None
        finally:
            server.kill()
        assert "Traceback" not in server.stdout.read()


def answer(connection):
    with connection.getresponse() as reply:
        return f"{reply.status} {reply.read().decode(errors='replace')}"


def collecting(body, headers=None, count=1):
    """The first answer to `count` requests."""
    with serving("collect", STORE) as post:
        protobuf = {"content-type": "application/x-protobuf"}
        sent = [post("/v1/traces", body, protobuf | (headers or {})) for _ in range(count)]
        [first, *_], _, _ = select.select([each.sock for each in sent], [], [], SECONDS)
        text = answer(next(each for each in sent if each.sock is first))
        assert answer(post("/v1/traces", b"", protobuf)).startswith("200")
    return text


def web_form():
    with serving("ui", STORE, "--no-open") as post:
        fields = (b"f%d=%b&" % (number, b"x" * 100_000) for number in range(50))
        return answer(post("/sql", fields, {"content-type": "application/x-www-form-urlencoded"}))


def bodies_that_add_up():
    """Each is 8 MiB, and packed by less than the limit on growth."""
    return cassette("gzip", gzip.compress(Random(0).randbytes(20_000) + bytes(8 * MIB), 1), 500)


LINE, RECORD = "over 256 MiB, the limit for a span", "larger than 256 MiB, the limit for one record"
SMALL, GROWTH = "larger than 4 MiB, the limit for", "more than 500 times its size"
BODY, DEEP = "413 .*over 20,971,520 bytes", "nested more than 200 deep"
HUGE_SPAN = b"\x0a\xff\xff\xff\xff\x1f\x12\xff\xff\xff\xff\x1e\x12\xff\xff\xff\xff\x1d"

# For the start of a row in the docs and its figure: ways to pass that limit, and what each must say.
LIMITS = {
    ("One span", "256 MiB"): {
        "line in sql": (lambda: refused("sql", "FROM spans", sparse("x.jsonl", HEADER)), LINE),
        "line in show": (lambda: refused("show", sparse("x.jsonl", HEADER)), LINE),
    },
    ("A recording's name", "240 bytes"): {
        "name": (lambda: refused("record", "x" * 241, "--", sys.executable, "-c", ""), "1 to 240 bytes"),
    },
    ("A replay report", "256 MiB"): {
        "report": (lambda: refused("report", "show", sparse("x.json")), "256 MiB, the limit for a report"),
    },
    ("A scenario, a price file", "4 MiB"): {
        "scenario": (lambda: refused("scenario", "run", sparse("x.yaml")), f"{SMALL} a scenario"),
        "prices": (lambda: refused("cost", STORE, "--prices", sparse("x.toml")), f"{SMALL} a price file"),
        "options": (lambda: with_options(sparse("pyproject.toml")), f"{SMALL} a file of options"),
        "query file": (lambda: refused("sql", sparse("x.sql"), STORE), f"{SMALL} a query"),
        "piped query": (endless_query, f"{SMALL} a query"),
        "token": (lambda: refused("collect", "--port", 0, "--token-file", sparse("x")), f"{SMALL} a token"),
    },
    ("One imported record", "256 MiB"): {
        "cassette": (lambda: importing(sparse("x", b"interactions:")), RECORD),
        "JSON document": (lambda: importing(sparse("x", b"{\n")), RECORD),
        "JSON line": (lambda: importing(sparse("x", b"{}\n{")), f"line 2: It is {RECORD}"),
        "protobuf span": (lambda: importing(sparse("x", HUGE_SPAN)), RECORD),
        "bodies": (lambda: importing(file(bodies_that_add_up())), RECORD),
    },
    ("Growth", "500 times"): {
        "gzip file": (lambda: importing(file(bomb())), GROWTH),
        "gzip body": (lambda: importing(file(cassette("gzip", bomb(), 1))), RECORD),
        "deflate bodies": (
            lambda: importing(file(cassette("deflate", zlib.compress(bytes(8 * MIB)), 500))),
            GROWTH,
        ),
        "Brotli body": (lambda: importing(file(cassette("br", brotli_bomb(), 1))), GROWTH),
        "Zstandard body": (lambda: importing(file(cassette("zstd", zstd_bomb(), 1))), GROWTH),
        "aliases": (lambda: refused("scenario", "run", file(aliases(), "x.yaml")), GROWTH),
        "resource": (lambda: importing(file(small_spans_of_a_large_resource())), GROWTH),
    },
    ("Nesting in YAML", "200 levels"): {
        "deep YAML": (lambda: importing(file(b"a: " + b"[" * 1_000_000)), f"{DEEP}|nesting depth"),
        "deep key": (lambda: with_options(file(b"a." * 100_000 + b"a = 1", "pyproject.toml")), DEEP),
    },
    ("Nesting in JSON", "recursion limit"): {
        "deep JSON": (lambda: importing(file(b'{"a":' * 1_000_000)), "nested too deeply"),
        "deep TOML": (
            lambda: refused("cost", STORE, "--prices", file(b"a = " + b"[" * 1_000_000, "x.toml")),
            "nested too deeply",
        ),
    },
    ("Nesting in an OTLP attribute", "30 levels"): {
        "deep OTLP JSON": (lambda: importing(file(nested_attribute(True))), "too deep"),
        "deep protobuf": (lambda: importing(file(nested_attribute(False))), "MaxDepth"),
    },
    ("A request to", "20 MiB"): {
        "stated length": (lambda: collecting(b"", {"content-length": str(1 << 40)}), BODY),
        "chunks": (lambda: collecting(repeat(bytes(MIB), 1200)), BODY),
        "gzip request": (lambda: collecting(bomb(), {"content-encoding": "gzip"}), BODY),
    },
    ("That request's spans", "80 MiB"): {
        "request's resource": (lambda: collecting(small_spans_of_a_large_resource()), "413 .*83,886,080"),
    },
    ("Requests that", "Three times"): {
        "unfinished requests": (
            lambda: collecting(bytes(19 * MIB), {"content-length": str(20 * MIB)}, count=4),
            "503 .*62,914,560 bytes",
        ),
    },
    ("A form", "4 MiB"): {"form": (web_form, "413 .*larger than 4 MiB")},
    ("A store without", "10 GiB"): {"store": (full_store, "reached 10 GiB")},
    ("Spools that wait", "1 GiB"): {"spools": (lambda: full_spools("[llm()]"), "1024 MiB of spools")},
    ("Spans that wait", "16 MiB"): {
        "waiting spans": (
            lambda: full_spools("[llm(answer='x' * 4_000_000)] * 200"),
            "has no room.*lost 200 spans in all",
        ),
    },
}
CASES = [pytest.param(*row, *case, id=name) for row, cases in LIMITS.items() for name, case in cases.items()]


@pytest.mark.parametrize(("subject", "figure", "exceed", "message"), CASES)
def test_input_past_a_limit_is_refused(subject, figure, exceed, message):
    assert re.search(rf"^\| {subject}[^|]*\|[^|]*{figure}", DOCS.read_text("utf-8"), re.MULTILINE)
    before = save(STORE, [STORED]).read_bytes()
    said = exceed()
    assert re.search(message, said, re.DOTALL) and "Traceback" not in said, said[-2000:]
    assert Path(STORE).read_bytes() == before
