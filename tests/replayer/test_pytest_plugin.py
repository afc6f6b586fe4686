import os
import re
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from spanreel import pytest_plugin
from spanreel_exporter import database
from spanreel_exporter.tracefile import read_spans
from spanreel_instrumentation.options import Options
from tests.support.project import HEADER, ONLY_OURS
from tests.support.systems import IS_POSIX


def test_every_option_has_a_flag():
    assert sorted(pytest_plugin.OPTIONS) == sorted(Options.model_fields)


def test_a_passing_test_opens_its_recording_once(project, monkeypatch):
    project.write("@pytest.mark.spanreel\ndef test_it(): ask()")
    project.run().assert_outcomes(passed=1)
    attach = Mock(wraps=database.attach)
    monkeypatch.setattr(database, "attach", attach)
    project.run().assert_outcomes(passed=1)
    assert attach.call_count == 1


def test_marker_and_fixture_record_then_replay(project):
    project.write("""
        import asyncio, unittest

        @pytest.mark.spanreel
        def test_marked(): assert ask() == "echo: hello"

        def test_fixture(spanreel_session):
            ask()
            assert spanreel_session.sql("select count(*) from llm_calls") == [(1,)]

        @pytest.mark.spanreel(recording_format="jsonl")
        class TestGroup:
            @pytest.mark.asyncio
            @pytest.mark.spanreel("named")
            async def test_async(self): await asyncio.to_thread(ask)

        @pytest.mark.spanreel
        class Case(unittest.TestCase):
            def setUp(self): ask("set up")
            def test_it(self): ask()
    """)
    first, second = project.run(), project.run()
    first.assert_outcomes(passed=4)
    second.assert_outcomes(passed=4)
    assert (first.live, second.live) == (5, 0)
    assert "0 replayed, 5 recorded" in first.text and "5 replayed, 0 recorded" in second.text
    names = ["Case.test_it.duckdb", "named.jsonl", "test_fixture.duckdb", "test_marked.duckdb"]
    assert project.recordings() == [f"test_agent/{name}" for name in names]


def test_a_marker_that_a_fixture_adds_never_lets_the_test_go_live_unrecorded(project):
    source = """
        @pytest.fixture
        def marked(request):
            request.applymarker(pytest.mark.spanreel("named"))
            {}

        def test_it(marked): ask()
    """
    project.write(source.format(""))
    refused = project.run()
    refused.assert_outcomes(failed=1)
    assert refused.live == 0
    project.write(source.format(re.search(r"call (request.*)\.", refused.text)[1]))
    assert (project.run().live, project.run().live) == (1, 0)
    assert project.recordings() == ["test_agent/named.duckdb"]


def test_a_miss_fails_the_test_itself_with_its_command_and_no_library_frames(project):
    source = """
        @pytest.mark.spanreel
        def test_plain(): ask("{0}")

        @pytest.mark.spanreel
        def test_swallowed():
            with contextlib.suppress(BaseException): ask("{0}")

        @pytest.mark.spanreel
        def test_unused():
            if "{0}" == "old": ask()
    """
    project.write(source.format("old"))
    project.run().assert_outcomes(passed=3)
    project.write(source.format("newer"))
    result = project.run()
    result.assert_outcomes(failed=3)
    assert result.live == 0
    assert "[-old-] {+newer+}" in result.text and "never asked for" in result.text
    assert "pytest test_agent.py::test_plain --spanreel-mode=record" in result.text
    assert "site-packages" not in result.text


def test_a_run_that_does_not_pass_never_replaces_a_recording(project):
    source = """
        @pytest.fixture
        def closing():
            yield
            assert {0}

        pytestmark = pytest.mark.spanreel
        def test_fails(): ask("{0}"); assert {0}
        def test_skips(): ask("{0}"); {0} or pytest.skip()
        def test_xfails(): ask("{0}"); {0} or pytest.xfail()
        def test_teardown(closing): ask("{0}")
    """
    project.write(source.format(True))
    project.run().assert_outcomes(passed=4)
    before = {path: path.read_bytes() for path in Path("recordings").rglob("*.duckdb")}
    project.write(source.format(False))
    result = project.run("--spanreel-mode=record")
    result.assert_outcomes(failed=1, skipped=1, xfailed=1, passed=1, errors=1)
    assert {path: path.read_bytes() for path in before} == before
    kept = list(Path(".spanreel/unsaved").glob("*.duckdb"))
    assert len(kept) == 4 and all(path.name in result.text for path in kept)


def test_function_fixtures_are_covered_and_wider_ones_open_their_own(project, pytester):
    pytester.makeconftest(
        HEADER
        + """
@pytest.fixture(scope="session")
def shared():
    with spanreel.session("shared"):
        return ask("session")

@pytest.fixture(autouse=True)
def around():
    ask("before")
    yield
    ask("after")
"""
    )
    project.write("""
        @pytest.fixture(scope="module")
        def wide():
            with spanreel.session("wide"):
                return ask("module")

        @pytest.mark.spanreel
        def test_it(wide, shared): ask()
    """)
    assert project.run().live == 5
    result = project.run()
    result.assert_outcomes(passed=1)
    assert result.live == 0 and "Unused" not in result.text
    assert project.recordings() == [
        "conftest/shared.duckdb",
        "test_agent/test_it.duckdb",
        "test_agent/wide.duckdb",
    ]
    assert [span.category for span in read_spans(Path("recordings/test_agent/test_it.duckdb"))].count(
        "llm"
    ) == 3


def test_a_miss_in_a_fixture_leaves_the_other_fixtures_and_tests_sound(project):
    project.write("""
        closed = []

        @pytest.fixture
        def first():
            yield
            closed.append(1)

        @pytest.fixture
        def calls(request):
            if request.param == "setup": ask()
            yield
            if request.param == "teardown": ask()

        @pytest.mark.spanreel(mode="replay")
        @pytest.mark.parametrize("calls", ["setup", "teardown", "never"], indirect=True)
        def test_it(first, calls): pass

        def test_last(): assert len(closed) == 3
    """)
    result = project.run()
    result.assert_outcomes(passed=3, errors=2)
    assert "no recording exists" in result.text


def test_a_stream_left_open_stays_in_its_own_test(project):
    project.write("""
        import openai
        client = openai.OpenAI(api_key="dummy", base_url=os.environ["PROVIDER"])
        held = []

        def test_one(spanreel_session):
            held.append(client.chat.completions.create(model="m", messages=[], stream=True))

        def test_two(spanreel_session):
            held.clear()
            ask()
    """)
    one, two = "test_agent.py::test_one", "test_agent.py::test_two"
    for arguments in ([one, two], [two, one]):
        project.run(*arguments).assert_outcomes(passed=2)
    for path in Path("recordings").rglob("*.duckdb"):
        assert [span.category for span in read_spans(path)] == ["session", "llm"]


def test_names_are_short_portable_distinct_and_stable(project):
    project.write("""
        @pytest.mark.spanreel(recording_format="jsonl")
        @pytest.mark.parametrize("text", ["x" * 500 + "a", "x" * 500 + "b", *"a A a/b a:b é a.jsonl".split()])
        def test_it(text): ask(text)
    """)
    project.run().assert_outcomes(passed=8)
    names = [name.removeprefix("test_agent/") for name in project.recordings()]
    assert len({name.lower() for name in names}) == 8
    assert all(len(name) < 90 and name.isascii() and not set(name) & set('/\\:*?"<>|') for name in names)
    assert project.run().live == 0


def test_modules_stay_apart_in_a_shared_folder(project):
    for name in ("test_a", "test_b"):
        project.write(f"@pytest.mark.spanreel\ndef test_it(): ask('{name}')", name)
    project.run("--spanreel-dir=recordings/all").assert_outcomes(passed=2)
    assert project.recordings() == ["all/test_a/test_it.duckdb", "all/test_b/test_it.duckdb"]


def test_ci_replays_by_default_and_the_flag_beats_every_session(project, monkeypatch):
    project.write("""
        @pytest.mark.spanreel
        def test_default(): ask()

        @pytest.mark.spanreel(mode="record")
        def test_marker(): ask()

        def test_own_session():
            with spanreel.session("own", "record"): ask()
    """)
    result = project.run("--spanreel-mode=replay")
    result.assert_outcomes(failed=3)
    assert result.live == 0
    monkeypatch.setenv("CI", "true")
    project.run().assert_outcomes(failed=1, passed=2)
    assert "OPENAI_API_KEY" not in os.environ


@pytest.mark.parametrize(("flags", "ci"), [(["--spanreel-mode", "replay"], ""), ([], "true")])
def test_a_replay_run_needs_no_key_and_refuses_a_hosted_provider_outside_any_session(
    project, monkeypatch, flags, ci
):
    monkeypatch.setenv("CI", ci)
    project.write("""
        import httpx2, openai
        sent = []
        transport = httpx2.MockTransport(lambda call: sent.append(call) or httpx2.Response(200, json={}))
        client = openai.OpenAI(http_client=httpx2.Client(transport=transport))

        def test_hosted(): client.chat.completions.create(model="m", messages=[])
        def test_local(): ask(); assert sent == []
    """)
    result = project.run(*flags)
    result.assert_outcomes(failed=1, passed=1)
    assert "outside any session" in result.text


def test_flags_set_options_and_bad_ones_are_usage_errors(project):
    project.write("""
        def test_it(spanreel_session):
            options = spanreel_session.options
            assert options.volatile == ("uuid", "a,b")
            assert options.strict_order and not options.match_parameters
            assert (options.max_cost_usd, options.override) == (0.5, {"model": "m"})

        @pytest.mark.spanreel(strict_ordr=True)
        def test_typo(tmp_path): pass

        def test_after(tmp_path): pass
    """)
    flags = "volatile=uuid volatile=a,b strict-order no-match-parameters max-cost-usd=0.5 override=model=m"
    result = project.run(*(f"--spanreel-{flag}" for flag in flags.split()))
    result.assert_outcomes(passed=2, errors=1)
    assert "Did you mean 'strict_order'" in result.text
    result = project.run("--spanreel-mode=once")
    assert result.ret == pytest.ExitCode.USAGE_ERROR and "Bad mode 'once'" in result.stderr.str()


def test_unused_recordings_are_listed_and_pruned_after_a_whole_run_only(project):
    source = """
        pytestmark = pytest.mark.spanreel(recording_format="jsonl")
        def test_kept(): ask()
        @pytest.mark.skipif({0}, reason="")
        def test_skipped(): ask()
        def test_failed(): assert not {0}; ask()
    """
    project.write(source.format(False) + "    def test_gone(): ask()")
    project.write("@pytest.mark.spanreel\ndef test_it(): ask()", "test_deleted")
    project.run().assert_outcomes(passed=5)
    project.write(source.format(True))
    Path("test_deleted.py").unlink()
    for selection in (["-k", "kept"], ["test_agent.py::test_kept"], ["-x"]):
        assert "Nothing was pruned" in project.run("--spanreel-prune", *selection).text
    assert str(Path("recordings/test_agent/test_gone.jsonl")) in project.run().text
    assert len(project.recordings()) == 5
    project.run("--spanreel-prune")
    assert project.recordings() == [f"test_agent/test_{name}.jsonl" for name in ("failed", "kept", "skipped")]


def test_a_session_that_a_child_opens_is_not_pruned_and_spends_nothing_in_replay(project):
    project.write("""
        import subprocess, sys

        def test_child():
            path = "recordings/test_agent/child.jsonl"
            code = f"from test_agent import *; spanreel.session({path!r})(ask)()"
            subprocess.run([sys.executable, "-c", code], check=True)
    """)
    project.run().assert_outcomes(passed=1)
    project.run("--spanreel-prune").assert_outcomes(passed=1)
    assert project.recordings() == ["test_agent/child.jsonl"]
    Path("recordings/test_agent/child.jsonl").unlink()
    result = project.run("--spanreel-mode=replay")
    result.assert_outcomes(failed=1)
    assert result.live == 0 and "SPANREEL_MODE" not in os.environ


@pytest.mark.parametrize("ending", ["pass", "pytest.skip()", "assert False"])
def test_no_cache_judge_or_own_session_of_a_test_is_pruned(project, chat, ending):
    source = """
        @spanreel.cached
        def report(): return 1

        def test_cached(): {0}; report()

        def test_own(request):
            {0}
            with spanreel.session(request.node.name): ask()

        def test_jüdged(spanreel_session):
            ask(); {0}
            judge = {{"model": "m", "base_url": os.environ["PROVIDER"]}}
            spanreel.expect(spanreel_session, llm_judge="It is kind.", judge=judge)
    """
    chat.script = lambda prompt: "Pass"
    project.write(source.format("pass"))
    project.run().assert_outcomes(passed=3)
    assert len(before := project.recordings()) == 4
    project.write(source.format(ending))
    project.run("--spanreel-prune")
    assert project.recordings() == before


@pytest.mark.parametrize(
    ("hook", "flags"),
    [
        ("def pytest_collection_modifyitems(items): items.pop()", []),
        ("def pytest_runtest_call(item): item.session.shouldfail = 'Out of time.'", []),
        ("def pytest_runtest_logfinish(): pytest.exit('Enough.', returncode=0)", []),
        ("def pytest_runtest_setup(item): item.name == 'test_last' and os._exit(1)", ["-n1"]),
    ],
    ids=["a shard", "a plugin stops the run", "pytest.exit", "a worker crashes"],
)
def test_nothing_is_pruned_if_a_test_never_reported(project, pytester, hook, flags):
    project.write("""
        pytestmark = pytest.mark.spanreel(recording_format="jsonl")
        def test_first(): ask()
        def test_last(): ask()
    """)
    project.run().assert_outcomes(passed=2)
    pytester.makeconftest(f"import os, pytest\n{hook}")
    result = project.run("--spanreel-prune", *ONLY_OURS, "-p", "xdist.plugin", *flags, apart=True)
    assert project.recordings() == ["test_agent/test_first.jsonl", "test_agent/test_last.jsonl"]
    assert "Nothing was pruned" in result.text


def test_xdist_workers_report_to_one_summary(project):
    project.write("""
        @pytest.mark.spanreel(semantic=True, semantic_threshold=0.5)
        @pytest.mark.parametrize("n", range(4))
        def test_it(n): ask(os.environ.get("WORDING", "Explain the late fee policy."))
    """)
    assert project.run().live == 4
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORDING", "Please explain the late fee policy.")
        patch.setenv("PYTHONUTF8", "1")  # as pytester reads the output, also on Windows
        result = project.run("-n2", *ONLY_OURS, "-p", "xdist.plugin", apart=True)
    result.assert_outcomes(passed=4)
    assert "4 replayed, 0 recorded" in result.text and result.text.count("drift at step 0") == 4
    assert "Unused" not in result.text


@pytest.mark.parametrize("ci", ["", "true"])
def test_an_unrelated_run_loads_nothing_heavy_and_sees_no_placeholder(pytester, monkeypatch, ci):
    monkeypatch.setenv("CI", ci)
    pytester.makepyfile("""
        import os, sys
        def test_it():
            assert not {"duckdb", "pydantic", "opentelemetry", "wrapt"} & set(sys.modules)
            assert "OPENAI_API_KEY" not in os.environ
    """)
    result = pytester.runpytest_subprocess(*ONLY_OURS)
    result.assert_outcomes(passed=1)
    assert "replayed" not in result.stdout.str()


@pytest.mark.parametrize("marked", [False, True])
def test_other_failures_read_as_they_do_without_the_plugin(project, pytester, marked):
    pytester.makeconftest("""
        import functools, pytest

        @pytest.fixture(params=["setup", "teardown"])
        def broken(request):
            assert request.param != "setup"
            yield
            raise ValueError("teardown")

        @pytest.fixture(scope="session")
        def wide(): raise ValueError("wide")

        made = functools.partial(lambda number: number, 1)
        made.__name__ = "made"
        made = pytest.fixture(made, scope="session")
    """)
    project.write(f"""
        pytestmark = [pytest.mark.spanreel] * {marked}
        def test_broken(broken): pass
        def test_wide(wide): pass
        def test_made(made): assert made == 2
    """)

    def failures(*flags):
        text = project.run(*flags, "-W", "ignore").text
        return re.search(r"= ERRORS =.*= FAILURES =.*?AssertionError", text, re.S)[0]

    assert failures(*ONLY_OURS) == failures("--disable-plugin-autoload")


@pytest.mark.skipif(sys.platform == "win32", reason="Only a signal ends a wait.")
@pytest.mark.parametrize("waiter", ["def test_it():", "def test_it(wait): ...\n@pytest.fixture\ndef wait():"])
def test_a_test_that_waits_for_a_worker_that_a_mismatch_ended_fails_and_the_next_runs(
    project, waiter, monkeypatch
):
    monkeypatch.setattr("spanreel_replayer.stalls.PATIENCE_S", 0.1)
    source = f"""
import queue, threading
pytestmark = pytest.mark.spanreel
{waiter}
    answers = queue.Queue()
    threading.Thread(target=lambda: answers.put(ask("QUESTION"))).start()
    answers.get(timeout=30)

def test_next():
    ask()
"""
    project.write(source)
    project.run().assert_outcomes(passed=2)
    project.write(source.replace("QUESTION", "another"))
    result = project.run()
    assert (result.ret, result.parseoutcomes()["passed"], result.live) == (1, 1, 0)
    assert "{+another+}" in result.text and "Empty" not in result.text


@pytest.mark.parametrize("fixture", ["", ", tmp_path"])
def test_whatever_keeps_a_session_from_opening_or_closing_fails_only_that_test(project, fixture):
    project.write(f"""
        @pytest.mark.spanreel(dir=5)
        def test_number(request{fixture}): pass

        @pytest.mark.spanreel(dir="d" * 5000)
        def test_too_long(request{fixture}): pass

        def test_closing(spanreel_session):
            spanreel_session.conclude = Mock(side_effect=OSError("no more files"))

        @pytest.mark.spanreel
        def test_next(request{fixture}): ask()

        from unittest.mock import Mock
    """)
    result = project.run(*ONLY_OURS)
    too_long_raises = IS_POSIX and sys.version_info < (3, 14)  # or else such a path just doesn't exist
    result.assert_outcomes(passed=3 - too_long_raises, errors=2 + too_long_raises)
    assert "Bad dir 5 in an argument" in result.text
    assert "OSError: no more files" in result.text


@pytest.mark.parametrize("scope", ["function", "module"])
@pytest.mark.parametrize("failure", ["AssertionError", "KeyboardInterrupt"])
def test_a_fixture_that_yields_in_a_session_keeps_the_old_recording_after_a_failure(project, scope, failure):
    source = """
        @pytest.fixture(scope="{}")
        def held():
            with spanreel.session("held"):
                yield

        def test_it(held):
            {}
    """
    project.write(source.format(scope, "ask('good')"))
    assert project.run().live == 1
    saved = (path := Path("recordings/test_agent/held.duckdb")).read_bytes()
    project.write(source.format(scope, f"ask('bad'); raise {failure}"))
    assert project.run("--spanreel-mode=record", apart=failure == "KeyboardInterrupt").live == 1
    assert path.read_bytes() == saved


@pytest.mark.parametrize(("asked", "is_told"), [("text", True), ("'same'", False)])
def test_the_summary_tells_of_tests_that_record_over_each_other(project, asked, is_told):
    project.write(f"""
        @pytest.mark.spanreel("shared")
        @pytest.mark.parametrize("text", ["a", "b"])
        def test_it(text): ask({asked})
    """)
    assert ("2 tests made different calls" in project.run("--spanreel-mode=record").text) == is_told


def test_the_summary_tells_of_forks_that_share_a_name(project):
    project.write("""
        @pytest.mark.spanreel
        @pytest.mark.parametrize("text", ["a", "b"])
        def test_it(text): ask(text)
    """)
    project.run()
    forked = project.run("--spanreel-fork-at-step=0", "--spanreel-fork-name=kinder")
    assert "2 tests made different calls" in forked.text


def test_the_sweep_lists_a_test_whose_session_a_fixture_opens(project):
    project.write("""
        @pytest.fixture
        def held():
            with spanreel.session("held"):
                yield

        def test_it(held): ask()
    """)
    assert "test_it: not swept, as a fixture opens its session" in project.run("--spanreel-sweep").text


def test_another_tests_failure_does_not_excuse_a_fixtures_unused_call(project):
    source = """
        @pytest.fixture(scope="module")
        def held():
            with spanreel.session("held"):
                yield

        def test_it(held): {}
    """
    project.write(source.format("ask()"))
    project.run()
    project.write(source.format("assert False"))
    assert "never asked for" in project.run().text
