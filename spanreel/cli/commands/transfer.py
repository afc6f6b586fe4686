"""import, export and extract."""

import os
from pathlib import Path
from typing import Annotated

import typer

from spanreel.cli import reading
from spanreel.cli.output import print_text
from spanreel_instrumentation.wording import plural

app = typer.Typer()

_RECORDING = "A recording's name, or a path that ends in .duckdb or .jsonl."


@app.command("import")
def import_(
    files: Annotated[list[Path], typer.Argument(help="OTLP files or VCR cassettes, gzipped or not.")],
    output: Annotated[str, typer.Option("--output", "-o", help=f"{_RECORDING} It is added to.")],
    dir: reading.Dir = None,
    redact: Annotated[list[str] | None, typer.Option(help="More to scrub: email, card or a regex.")] = None,
    redact_keys: Annotated[list[str] | None, typer.Option(help="More field names to scrub.")] = None,
) -> None:
    """Add other tools' traces and cassettes to a trace file, scrubbing secrets."""
    from spanreel_exporter.files import private_folder
    from spanreel_exporter.importing import import_files
    from spanreel_exporter.recordings import recording_path
    from spanreel_exporter.tracefile import SUFFIXES

    options = reading.options_of(dir=dir, redact=redact or None, redact_keys=redact_keys or None)
    is_store = Path(output).is_dir() and (Path(output).name != output or Path(output, "spool").is_dir())
    is_usual_store = Path(output).absolute() == options.traces.absolute() and not output.endswith(SUFFIXES)
    is_store = is_store or is_usual_store or output.endswith(("/", os.sep))
    if is_usual_store:  # the exporter will leave it as it is
        private_folder(Path(output))
    target = Path(output, "imported.duckdb") if is_store else recording_path(output, options)
    held_spans = target.exists()
    result = import_files(files, target, options)
    known = (
        f" It already held the other {result.read - result.added:,}." if result.read > result.added else ""
    )
    print_text(f"Added {plural(result.added, 'span')} to {target}.{known}")
    if held_spans and (redact or redact_keys):
        warning = "what it held before is not scrubbed again, and of two copies of a span the longer stays."
        print_text(f"Warning: {warning} For a clean file, use a new one.", err=True)


@app.command()
def export(
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="Its ending picks the format: .pb, .json or .otlp.jsonl for OTLP, with .gz if wanted; "
            "or .jsonl, .duckdb or .parquet.",
        ),
    ],
    paths: reading.Paths = None,
    since: reading.Since = None,
    until: reading.Until = None,
    payloads: Annotated[bool, typer.Option(help="Include prompts and replies. Replay needs them.")] = True,
) -> None:
    """Write spans as OTLP, JSON Lines or Parquet."""
    from spanreel_analytics.selection import Window
    from spanreel_exporter import exporting

    sources, window = reading.sources_of(paths), Window.parse(since, until)
    count = exporting.export(sources, output, since=window.since, until=window.until, payloads=payloads)
    print_text(f"Wrote {plural(count, 'span')} to {output}.")


@app.command()
def extract(
    trace_id: Annotated[str, typer.Argument(help="A trace id, a run id, or the start of one.")],
    output: Annotated[str, typer.Option("--output", "-o", help=_RECORDING)],
    paths: reading.Paths = None,
    since: reading.Since = None,
    until: reading.Until = None,
    dir: reading.Dir = None,
    force: Annotated[bool, typer.Option("--force", help="Replace a file that holds more.")] = False,
    service: Annotated[str | None, typer.Option(help="Only this service's part of the trace.")] = None,
) -> None:
    """Cut one trace out of a store, as a recording."""
    from spanreel_analytics.selection import Window
    from spanreel_exporter.exporting import mounted
    from spanreel_exporter.extract import extract, resolve_id, services_of
    from spanreel_exporter.recordings import name_of, recording_path
    from spanreel_exporter.tracefile import read_spans, spare_a_database, write_spans
    from spanreel_instrumentation.attributes import PAYLOADS
    from spanreel_instrumentation.errors import SpanreelError
    from spanreel_instrumentation.span import CALL_CATEGORIES

    options, window = reading.options_of(dir=dir), Window.parse(since, until)
    target = recording_path(output, options)
    sources, around = reading.sources_of(paths), window.widened()
    if since or until:  # they narrow the search, and must not cut the run
        with mounted(sources, since=window.since, until=window.until) as connection:
            trace_id = resolve_id(connection, trace_id)
    with mounted(sources, since=around.since, until=around.until) as connection:
        spans = extract(connection, trace_id, name_of(target, options), service)
    payloads = {span.span_id: PAYLOADS.intersection(span.attributes) for span in spans}
    for old in read_spans(target) if target.exists() and not force else ():
        if old.span_id not in payloads or PAYLOADS.intersection(old.attributes) - payloads[old.span_id]:
            more = "more payloads" if old.span_id in payloads else "other spans"
            raise SpanreelError(f"{target} holds {more}. Choose another name, or replace it with --force.")
    spare_a_database(target)
    write_spans(target, spans)
    print_text(f"Wrote {plural(len(spans), 'span')} of run {spans[0].run_id} to {target}.")
    if not any(span.category in CALL_CATEGORIES for span in spans):
        print_text("Warning: it holds no call to replay.", err=True)
    elif len(services := services_of(spans)) > 1:
        print_text(
            f"It holds the calls of {', '.join(services)}. To replay one of them, give --service.", err=True
        )
