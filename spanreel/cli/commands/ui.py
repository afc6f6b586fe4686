import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer

from spanreel.cli.output import print_text
from spanreel_instrumentation.errors import needs_extra

app = typer.Typer()


@app.command()
def ui(
    path: Annotated[
        str | None, typer.Argument(help="A project's folder, or traces: a file, a folder or a glob.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 0,
    open: Annotated[bool, typer.Option(help="Open the app in a browser.")] = True,
) -> None:
    """Explore, replay and fork runs in a browser. It serves this machine alone."""
    import signal
    import threading
    import webbrowser

    with needs_extra("web"):
        from spanreel.web import app as web
        from spanreel.web.safety import Guard

    if path and (project := project_at(Path(path).expanduser().absolute())):
        os.chdir(project)
        path = None
    # The server raises its signal again once it has stopped. This way, running jobs are ended first.
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.callback(
            signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
        )
        listener, state = stack.enter_context(web.listen(port)), stack.enter_context(web.opened(path))
        guard = Guard(listener.getsockname()[1])
        print(f"Spanreel is at {guard.url}", flush=True)
        print_text("Press Ctrl-C to stop.", err=True)
        if open:
            threading.Thread(target=webbrowser.open, args=[guard.url], daemon=True).start()
        web.server_for(web.create_app(state, guard)).run([listener])


def project_at(folder: Path) -> Path | None:
    """Running pytest in a folder of tests leaves a history there, which makes it no project."""
    from spanreel_exporter.files import LOCAL_STORE
    from spanreel_exporter.history import HISTORY

    project = folder.parent if folder.name == LOCAL_STORE.name else folder
    has_only_history = list((project / LOCAL_STORE).glob("[!.]*")) == [project / HISTORY]
    is_of_tests = has_only_history and project == folder and not (project / "pyproject.toml").exists()
    return project if (project / LOCAL_STORE).is_dir() and not is_of_tests else None
