"""Tells a file's format from its content, and reads its spans, scrubbed and ready to store."""

import codecs
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from spanreel_exporter import documents, otlp
from spanreel_exporter.exporting import mounted, spans_in
from spanreel_exporter.foreign.values import ODD_DATA
from spanreel_exporter.intake import Intake
from spanreel_exporter.lines import encode
from spanreel_exporter.otlp_files import is_protobuf, requests_in
from spanreel_exporter.schema import FORMAT_KEY
from spanreel_instrumentation.errors import SpanreelError, TraceFileError
from spanreel_instrumentation.options import Options
from spanreel_instrumentation.redaction import Redactor
from spanreel_instrumentation.span import Span, to_json

_OWN_FILE = re.compile(rb'PAR1|.{8}DUCK|\{"%b"' % FORMAT_KEY.encode(), re.DOTALL)
_OTLP_KEY = re.compile(rb'"resource_?(?:spans|logs|metrics)"', re.IGNORECASE)


class Reader:
    def __init__(self, options: Options) -> None:
        self._intake, self._redactor = Intake(options), Redactor(options.redact, options.redact_keys)
        self.count = 0
        self._place = ""

    def lines(self, path: Path) -> Iterator[bytes]:
        self._place, before = "", self.count
        try:
            with documents.unpacked(path) as stream:
                for spans in self._spans(path, stream):
                    self.count += len(spans)
                    # A step at a time over many spans is faster than a span at a time.
                    yield from map(self._line, list(map(self._intake.normalise, spans)))
        except TraceFileError:
            raise
        except RecursionError:
            raise SpanreelError(f"Can't import {path}{self._place}: It is nested too deeply.") from None
        except (SpanreelError, OSError, EOFError, ValueError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise SpanreelError(f"Can't import {path}{self._place}: {reason}") from None
        if self.count == before:
            raise SpanreelError(f"Can't import {path}: It holds no spans and no HTTP interactions.")

    def _line(self, span: Span) -> bytes:
        try:
            return encode(self._intake.prepare(span))
        except ODD_DATA as error:
            raise SpanreelError(f"Span {span.span_id} has an attribute of the wrong type: {error}") from None

    def _spans(self, path: Path, stream: io.BufferedReader) -> Iterator[list[Span]]:
        head = stream.peek()
        text = head.removeprefix(codecs.BOM_UTF8).lstrip()
        if _OWN_FILE.match(head.removeprefix(codecs.BOM_UTF8)):
            with mounted([path]) as connection:
                yield from ([span] for span in spans_in(connection))
        elif is_protobuf(head):
            self._place = ", at span 1"
            count = 0
            for request in requests_in(stream):
                spans = self._decode(request, is_json=False)
                yield spans
                count += len(spans)
                self._place = f", after span {count}"
        elif text.startswith(b"{"):
            for document in self._json_documents(stream):
                if _OTLP_KEY.search(document):
                    yield self._decode(document, is_json=True)
                elif content := json.loads(document):
                    yield self._cassette(path, content)
        elif head:
            self._place = ", which is neither protobuf nor JSON"
            document = documents.load_yaml(documents.read_whole(stream))
            self._place = ""
            yield self._cassette(path, document)

    def _json_documents(self, stream: io.BufferedReader) -> Iterator[bytes]:
        """Each line, unless the first is only the start of a document."""
        is_first = True
        for number, line in enumerate(iter(lambda: stream.readline(documents.MAX_RECORD_BYTES + 1), b""), 1):
            if not is_first:
                self._place = f", line {number}"
            documents.check_size(len(line))
            if not (content := line.removeprefix(codecs.BOM_UTF8).strip()):
                continue
            if is_first and not content.endswith(b"}"):
                line = documents.read_whole(stream, b"\n" * (number - 1) + content + b"\n")
            else:
                self._place = f", line {number}"
            is_first = False
            yield line

    def _decode(self, request: bytes, is_json: bool) -> list[Span]:
        decoded = otlp.decode_request(request, is_json)
        if decoded.rejected:
            raise SpanreelError(f"The span {decoded.first_rejected} has an invalid id or time.")
        if len(decoded.spans) > documents.MAX_EXPANSION:
            documents.check_expansion(
                _shared_bytes(decoded.spans), len(request), "Storing each span with its resource makes"
            )
        return decoded.spans

    def _cassette(self, path: Path, document: object) -> list[Span]:
        from spanreel_exporter.cassettes import cassette_spans

        return cassette_spans(document, self._redactor, path.stat().st_mtime_ns)


def _shared_bytes(spans: list[Span]) -> int:
    """A request holds a resource or a scope once, and a trace file holds it with every span."""
    shared = [part for span in spans for part in (span.resource, span.scope)]
    uses = Counter(map(id, shared))
    return sum(uses.pop(id(part)) * len(to_json(part)) for part in shared if id(part) in uses)
