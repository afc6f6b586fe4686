"""Installs real components on first use, and runs them on loopback. One that can't be had skips its tests.

They are cached in SPANREEL_TEST_COMPONENTS, by default ~/.cache/spanreel-components.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("SPANREEL_TEST_COMPONENTS") or "~/.cache/spanreel-components").expanduser()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PYTEST = ("pytest", "pytest-asyncio", "pytest-timeout")
MODEL_SOURCE = "HuggingFaceTB/SmolLM2-360M-Instruct"
MODELFILES = {
    "smol360M": Path(__file__).with_name("Modelfile.chat"),
    "smol360M-tools": Path(__file__).with_name("Modelfile.tools"),
}


def free_port():
    """Left in TIME_WAIT for a minute: a server may ask for it, but the kernel gives it to no other test."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def free_ports(count):
    return [free_port() for _ in range(count)]


class Server:
    """A program that listens on `port`. It can be stopped and started again at the same `url`."""

    def __init__(self, command, port, variables=None):
        self.command = [str(word) for word in command]
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.variables = variables or {}
        self.process = None

    def start(self):
        if self.process:
            return self
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            self.command,
            env=os.environ | self.variables,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        deadline = time.monotonic() + 120
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                output = self._output()
                self.stop()
                pytest.fail(f"{self.command[0]} did not start:\n{output}")
            time.sleep(0.05)
        return self

    def is_ready(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), timeout=1):
            return True
        return False

    def stop(self):
        """Kills the program and its children, with no chance to clean up."""
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None
            self._log.close()

    def _output(self):
        self._log.seek(0)
        return self._log.read().decode(errors="replace")[-3000:]

    def __enter__(self):
        return self.start()

    def __exit__(self, _, error, __):
        if error and self.process:
            error.add_note(f"{self.command[0]} (exit status {self.process.poll()}) wrote:\n{self._output()}")
        self.stop()


def install(what, *command, **settings):
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False, **settings)
    except FileNotFoundError:
        pytest.skip(f"{what} can't be installed: there is no {command[0]}")
    if done.returncode:
        pytest.skip(f"{what} can't be installed: {(done.stderr or done.stdout).strip()[-400:]}")


@contextmanager
def _installing(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f".{name}.lock"):
        yield CACHE / name


def conda_program(name, program, requirement=None):
    with _installing(name) as folder:
        if not (folder / "bin" / program).exists():
            install(
                name, "micromamba", "create", "-y", "-p", folder, "-c", "conda-forge", requirement or name
            )
    return folder / "bin" / program


def debian_program(program, package, *others):
    with _installing("apt"):
        if not shutil.which(program):
            if os.geteuid() != 0:
                pytest.skip(f"{program} is missing. Install the Debian package {package}.")
            install(package, "apt-get", "update")
            variables = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            wanted = "--no-install-recommends", package, *others
            install(package, "apt-get", "install", "-y", *wanted, env=variables)
    return Path(shutil.which(program))


def venv_with(name, *requirements, checkout=True):
    """The Python of a cached venv that holds `requirements` and, editable, this checkout."""
    wanted = repr([sys.version, requirements, checkout and (str(ROOT), PROJECT["project"])])
    uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
    with _installing(f"venv-{name}") as folder:
        python, stamp = folder / "bin" / "python", folder / "installed.txt"
        if not (python.exists() and stamp.exists() and stamp.read_text("utf-8") == wanted):
            project = ["--editable", ROOT, "--refresh-package", "spanreel"] if checkout else []
            install(name, uv, "venv", "--clear", "--python", sys.executable, folder)
            install(name, uv, "pip", "install", "--python", python, *requirements, *project)
            stamp.write_text(wanted, "utf-8")
    return python


def run_tests(python, *arguments):
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={Path.cwd()}/t"]
    done = subprocess.run([*command, *arguments], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]


def ollama_server():
    """Not yet started. It has the models of MODELFILES."""
    program, port = conda_program("ollama", "ollama", "ollama=*=cpu*"), free_port()
    with _installing("ollama-models") as models:
        variables = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", "OLLAMA_MODELS": str(models)}
        server = Server([program, "serve"], port, variables | {"HOME": str(models)})
        models.mkdir(exist_ok=True)
        for name, modelfile in MODELFILES.items():
            made_from = models / modelfile.name
            if not made_from.exists() or made_from.read_text() != modelfile.read_text():
                with server, tempfile.TemporaryDirectory() as scratch:
                    recipe = Path(scratch, "Modelfile")
                    recipe.write_text(_with_weights(modelfile.read_text(), Path(scratch, "weights")))
                    install(name, program, "create", name, "-f", recipe, env=os.environ | variables)
                shutil.copyfile(modelfile, made_from)
    return server


def _with_weights(modelfile, folder):
    if MODEL_SOURCE not in modelfile:
        return modelfile
    hub = pytest.importorskip("huggingface_hub")
    try:
        snapshot = hub.snapshot_download(
            MODEL_SOURCE, allow_patterns=["*.json", "*.txt", "model.safetensors"]
        )
    except Exception as error:
        pytest.skip(f"{MODEL_SOURCE} can't be downloaded: {error}")
    return modelfile.replace(MODEL_SOURCE, str(shutil.copytree(snapshot, folder)))  # Ollama follows no link


class S3(Server):
    """SeaweedFS. It checks signatures, and `variables` point a client at it."""

    def __init__(self, folder):
        names = [
            f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
        ]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        command = [
            conda_program("seaweedfs", "weed"),
            "server",
            f"-dir={folder}",
            "-s3",
            "-s3.port.iceberg=0",
        ]
        command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=100"]
        super().__init__(command + [f"-{name}={port}" for name, port in ports.items()], ports["s3.port"])
        self.variables = {
            "AWS_ACCESS_KEY_ID": "dummy-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self._ports = ports.values()

    def stop(self):
        super().stop()
        for port in self._ports:  # it has a Unix socket for each, always in this folder
            for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                left.unlink(missing_ok=True)

    def client(self):
        return pytest.importorskip("boto3").client(
            "s3",
            endpoint_url=self.url,
            region_name=self.variables["AWS_DEFAULT_REGION"],
            aws_access_key_id=self.variables["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.variables["AWS_SECRET_ACCESS_KEY"],
        )


def collector_server(endpoint, *flags):
    """Rotel, not yet started. It takes OTLP/HTTP at its `url`, and sends it on to `endpoint`."""
    rotel = pytest.importorskip("rotel")
    program = Path(rotel.__file__).with_name("rotel-agent")
    http, grpc = free_ports(2)
    command = [program, "start", "--otlp-grpc-endpoint", f"127.0.0.1:{grpc}"]
    command += ["--otlp-http-endpoint", f"127.0.0.1:{http}", "--exporter", "otlp"]
    command += ["--otlp-exporter-endpoint", endpoint, "--otlp-exporter-protocol", "http", *flags]
    return Server(command, http)
