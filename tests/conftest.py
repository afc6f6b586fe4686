import gc
import inspect
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

# Set before any SDK is imported, and inherited by child processes.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["SPANREEL_RAISE_INTERNAL"] = "1"

# A shell's background job ignores Ctrl-C, and so would the processes that tests send it to.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

if "SPANREEL_TEST_DATA" in os.environ:
    os.environ["SPANREEL_TEST_DATA"] = str(Path(os.environ["SPANREEL_TEST_DATA"]).resolve())


@pytest.fixture(autouse=True)
def workdir(tmp_path, monkeypatch):
    """Each test has a folder of its own, and no settings or keys from the machine."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        own = name.startswith("SPANREEL_") and not name.startswith(("SPANREEL_TEST_", "SPANREEL_RAISE_"))
        if own or name == "CI" or name.endswith("_API_KEY") or name.startswith("OTEL_"):
            monkeypatch.delenv(name)
    return tmp_path


@pytest.fixture(autouse=True)
def no_collection_while_a_loop_runs(request):
    """A dropped client, once collected, frees its socket's number and then unregisters its next owner."""
    if inspect.iscoroutinefunction(request.function):
        gc.disable()
    yield
    gc.enable()


@pytest.fixture
def cli(capfd):
    """Runs the command line in this process: `cli("sql", query)` has `.code`, `.out` and `.err`."""
    from spanreel.cli import main

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        out, err = (text.replace(os.linesep, "\n") for text in capfd.readouterr())
        return SimpleNamespace(code=stopped.value.code or 0, out=out, err=err)

    return run
