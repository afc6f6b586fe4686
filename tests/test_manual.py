"""The docs' code runs with no key, and the docs' links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.options import Options

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("*/README.md")])
PAGES = [page for page in PAGES if not page.parent.name.startswith(".")]


def named(path):
    return path.relative_to(ROOT).as_posix()


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))


def run(*arguments, **variables):
    programs = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    command, variables = [sys.executable, *arguments], os.environ | programs | {"PYTHONUTF8": "1"} | variables
    done = subprocess.run(command, env=variables, capture_output=True, encoding="utf-8", check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_pythons_development_mode_has_no_complaint():
    command = [sys.executable, "-X", "dev", "-X", "warn_default_encoding", ROOT / "examples/agent_tools.py"]
    variables = os.environ | {"PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=variables, check=True)
    assert not [line for line in done.stderr.splitlines() if re.search(r"spanreel[_/\\]", line)]


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=named)
def test_a_pages_code_runs(page):
    Path("test_page.py").write_text(code := code_of(page), "utf-8")
    with ScriptedProvider() as provider:
        urls = {"OPENAI_BASE_URL": f"{provider.url}/v1", "ANTHROPIC_BASE_URL": provider.url}
        keys = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY"], "dummy")
        pytest_run = ["-m", "pytest", "--disable-plugin-autoload", "-p", "spanreel.pytest_plugin"]
        run(*pytest_run * ("def test_" in code), "test_page.py", OLLAMA_HOST=provider.url, **urls, **keys)


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_every_option_and_every_page_is_listed():
    options, readme = ((ROOT / name).read_text("utf-8") for name in ("docs/options.md", "README.md"))
    assert [name for name in Options.model_fields if f"`{name}`" not in options] == []
    assert [page.name for page in ROOT.glob("docs/*.md") if named(page) not in readme] == []
