from pathlib import Path
from typing import Annotated

import typer

from spanreel_instrumentation.errors import SpanreelError
from spanreel_instrumentation.inputs import read_small

app = typer.Typer()


@app.command()
def collect(
    path: Annotated[
        Path | None, typer.Argument(help="A folder or a file. Default: the option traces.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The same as PATH.")] = None,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 4318,
    token: Annotated[
        str | None, typer.Option(envvar="SPANREEL_COLLECT_TOKEN", help="The bearer token that senders need.")
    ] = None,
    token_file: Annotated[Path | None, typer.Option(help="A file that holds the token.")] = None,
    max_body_mib: Annotated[int, typer.Option(min=1, max=64, help="Also after decompression.")] = 20,
    retention: Annotated[str | None, typer.Option(help="Delete traces at this age, such as 30d.")] = None,
    max_store_size: Annotated[
        str | None, typer.Option(help="Delete the oldest past this, such as 50GB.")
    ] = None,
    auto_push: Annotated[str | None, typer.Option(help="A lake URL to push finished files to.")] = None,
    payloads: Annotated[str | None, typer.Option(help="none stores no payloads.")] = None,
    redact: Annotated[list[str] | None, typer.Option(help="More to scrub: email, card or a regex.")] = None,
    redact_keys: Annotated[list[str] | None, typer.Option(help="More field names to scrub.")] = None,
) -> None:
    """Receive spans over OTLP/HTTP from any SDK or Collector, and store them."""
    from spanreel.cli.output import print_text
    from spanreel_exporter.receiver import Receiver, listen
    from spanreel_instrumentation.options import load_options

    flags = {"traces": output or path, "retention": retention, "max_store_size": max_store_size}
    flags |= {"auto_push": auto_push, "payloads": payloads}
    options = load_options(flags={**flags, "redact": redact or None, "redact_keys": redact_keys or None})
    if token_file:
        token = read_small(token_file, "a token file").decode("utf-8-sig", errors="replace")
    if token is not None:
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise SpanreelError("The bearer token must be one line of ASCII text.")
    with listen(host, port, token) as listener:
        receiver = Receiver(options, token, max_body_mib << 20)
        address = f"{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print_text(f"Listening on http://{address}/v1/traces, storing in {receiver.store.path}", err=True)
        receiver.serve(listener)
