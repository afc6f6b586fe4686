"""From a request that failed in production to an offline test. The provider is scripted.

It needs openai, pytest and Spanreel's `launcher` extra, and works in a new folder, `support-service`.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import urlopen

from spanreel.scripted import ScriptedProvider

QUESTIONS = {
    "Where is A-17?": '{"order": "A-17"}',
    "Hello there!": 'Hello! {"order": null}',
    "And B-42?": '{"order": "B-42"}',
}


def spanreel(*arguments):
    print(f"\n$ spanreel {shlex.join(arguments)}")
    done = subprocess.run([sys.executable, "-m", "spanreel", *arguments], stdout=subprocess.PIPE, text=True)
    print(done.stdout, end="")
    done.check_returncode()
    return done.stdout


def in_production():
    launcher = shutil.which("opentelemetry-instrument", path=sysconfig.get_path("scripts"))
    exporters = ["--traces_exporter", "spanreel", "--metrics_exporter", "none", "--logs_exporter", "none"]
    command = [launcher, *exporters, sys.executable, "service.py"]
    with ScriptedProvider(QUESTIONS.values()) as provider:
        os.environ["OPENAI_BASE_URL"] = f"{provider.url}/v1"
        variables = os.environ | {"OPENAI_API_KEY": "dummy"}
        with subprocess.Popen(
            command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as service:
            try:
                port = int(service.stdout.readline())
                for question in QUESTIONS:
                    print(question, "->", ask(port, question))
            finally:
                service.terminate()


def ask(port, question):
    try:
        with urlopen(f"http://127.0.0.1:{port}/?{quote(question)}") as response:
            return response.read().decode()
    except HTTPError as error:
        return str(error)


def main():
    if Path("support-service").exists():
        sys.exit("The folder support-service exists already. Move or delete it, and run this again.")
    shutil.copytree(
        Path(__file__).parent, "support-service", ignore=shutil.ignore_patterns("run.py", "support-service")
    )
    os.chdir("support-service")
    in_production()

    # The provider is gone from here on.
    (failed,) = json.loads(spanreel("sql", "select trace_id from runs where failed", "--format", "json"))
    spanreel("extract", failed["trace_id"], "-o", "greeting")
    spanreel("generate-test", "greeting", "--run", "--", sys.executable, "support.py")


if __name__ == "__main__":
    main()
