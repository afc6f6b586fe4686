"""The docs' links lead somewhere, and their lists are whole. Their code runs among the real tests."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from spanreel_instrumentation.options import Options

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("*/README.md")])
PAGES = [page for page in PAGES if not page.parent.name.startswith(".")]


def named(path):
    return path.relative_to(ROOT).as_posix()


def test_pythons_development_mode_has_no_complaint():
    command = [sys.executable, "-X", "dev", "-X", "warn_default_encoding", ROOT / "examples/agent_tools.py"]
    variables = os.environ | {"PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=variables, check=True)
    assert not [line for line in done.stderr.splitlines() if re.search(r"spanreel[_/\\]", line)]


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
