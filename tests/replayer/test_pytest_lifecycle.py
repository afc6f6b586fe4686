"""What a project's recordings go through over many runs of pytest."""

import shlex
from itertools import count
from pathlib import Path

import pytest

from tests.support.project import HEADER


@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="needs pytest 9")
def test_a_skipped_subtest_hides_no_error_and_the_test_is_recorded(project):
    project.write("""
        @pytest.mark.spanreel
        def test_a(subtests):
            ask()
            with subtests.test():
                pytest.skip("not here")

        @pytest.fixture
        def own():
            with spanreel.session("own"):
                yield

        def test_b(own, subtests):
            test_a(subtests)
    """)
    assert [project.run().live for _ in range(2)] == [2, 0]
    assert (
        "never fired"
        in project.run("--spanreel-faults=rate_limit(step=9)", "-k", "test_a and not test_b").text
    )


def test_the_marker_of_a_subclass_or_a_parameter_is_the_closest(project):
    project.write("""
        @pytest.mark.spanreel(max_tokens=9, allow_unused=True)
        class Base:
            def test_a(self, spanreel_session):
                assert spanreel_session.options.max_tokens == 1 and spanreel_session.options.allow_unused

        @pytest.mark.spanreel(max_tokens=1)
        class TestTight(Base):
            pass

        @pytest.mark.spanreel(max_tokens=9)
        @pytest.mark.parametrize("limit", [9, pytest.param(1, marks=pytest.mark.spanreel(max_tokens=1))])
        def test_b(limit, spanreel_session):
            assert spanreel_session.options.max_tokens == limit
    """)
    project.run().assert_outcomes(passed=3)


@pytest.mark.parametrize("flag", ["-n2", "--continue-on-collection-errors"])
def test_nothing_is_pruned_if_a_class_could_not_be_collected(project, flag):
    source = """
        pytestmark = pytest.mark.spanreel
        def test_a(): ask()
        class TestB:
            @pytest.mark.parametrize("{}", ["x"])
            def test_b(self, text): ask()
    """
    project.write(source.format("text")), project.run()
    project.write(source.format("typo"))
    assert "Nothing was pruned" in project.run(flag, "--spanreel-prune", apart=flag == "-n2").text
    assert len(project.recordings()) == 2


def test_a_module_that_did_not_run_keeps_its_recordings_in_a_folder_further_up(project):
    project.write("@pytest.mark.spanreel\ndef test_a(): ask()")
    Path("sub").mkdir()
    Path("sub/test_b.py").write_text(
        HEADER + "@pytest.mark.spanreel(dir='../recordings')\ndef test_b(): ask()"
    )
    project.run(), project.run("test_agent.py", "--spanreel-prune")
    assert len(project.recordings()) == 2
    Path("sub/test_b.py").unlink(), project.run("--spanreel-prune")
    assert len(project.recordings()) == 1


@pytest.mark.parametrize("flag", ["--spanreel-live=llm", "--spanreel-mode=passthrough"])
def test_a_live_run_does_not_prune_the_judges_that_replay_needs(project, chat, monkeypatch, flag):
    answers = count()
    chat.script = lambda prompt: f'{{"pass": true, "reason": "{next(answers)}"}}'
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    project.write("""
        def test_a(spanreel_session):
            ask()
            judge = {"provider": "openai", "model": "m", "base_url": os.environ["PROVIDER"] + "/v1"}
            spanreel.expect(spanreel_session, {"llm_judge": "polite"}, judge=judge)
    """)
    project.run(), project.run(flag, "--spanreel-prune").assert_outcomes(passed=1)
    project.run("--spanreel-mode=replay").assert_outcomes(passed=1)


@pytest.mark.parametrize(("scope", "is_replaced"), [("function", False), ("module", True)])
def test_a_skip_keeps_the_old_recording_of_its_own_fixture_only(project, scope, is_replaced):
    source = f"""
        @pytest.fixture(scope={scope!r})
        def flow():
            with spanreel.session("flow"):
                yield
        def test_a(flow):
            ask()
    """
    project.write(source), project.run()
    before = (path := Path("recordings/test_agent/flow.duckdb")).read_bytes()
    project.write(source + "        pytest.skip('half way')")
    project.run("--spanreel-mode=record").assert_outcomes(skipped=1)
    assert (path.read_bytes() != before) == is_replaced


@pytest.mark.parametrize("varies", [True, False])
def test_the_summary_tells_of_a_fixture_that_was_recorded_with_two_answers(project, chat, varies):
    answers = count()
    chat.script = lambda prompt: str(next(answers) * varies)
    project.write("""
        @pytest.fixture(scope="class")
        def summary():
            with spanreel.session("summary"):
                return ask()
        class TestA:
            def test_a(self, summary): pass
        class TestB(TestA):
            pass
    """)
    assert ("2 different answers" in project.run("--spanreel-mode=record").text) == varies


def test_a_filtered_run_says_that_a_shared_recording_needs_every_test(project):
    project.write("""
        @pytest.fixture(scope="module", autouse=True)
        def around():
            with spanreel.session("all"):
                yield

        def test_a():
            ask("a")

        def test_b():
            ask("b")
    """)
    runs = [(), ("-k", "test_"), ("-k", "test_b"), ("-k", "test_b", "--spanreel-mode=record")]
    assert ["none of those left out" in project.run(*flags).text for flags in runs] == [
        False,
        False,
        True,
        True,
    ]


def test_pruning_spares_the_recording_of_a_skipped_test_s_class(project, monkeypatch):
    project.write("""
        class TestRefund:
            @pytest.fixture(scope="class")
            def reply(self, request):
                with spanreel.session(request.node.name):
                    return ask()

            @pytest.mark.skipif("SKIP" in os.environ, reason="slow")
            def test_polite(self, reply):
                pass
    """)
    project.run()
    monkeypatch.setenv("SKIP", "1")
    project.run("--spanreel-prune")
    assert project.recordings() == ["test_agent/TestRefund.duckdb"]


def test_an_expected_failure_does_not_hide_that_nothing_was_replayed(project):
    project.write("""
        pytestmark = [pytest.mark.spanreel, pytest.mark.xfail(strict=True)]
        def test_asks(): assert ask() == "no"
        def test_fails_by_itself(): assert False
    """)
    result = project.run("--spanreel-mode=replay")
    result.assert_outcomes(xfailed=2)
    [line] = [line for line in result.outlines if "hides" in line]
    assert "test_asks" in line and "no recording exists" in line


def test_pruning_spares_other_files_and_names_what_it_cant_delete(project, monkeypatch):
    project.write("pytestmark = pytest.mark.spanreel\ndef test_a(): ask()\ndef test_b(): ask()")
    project.run()
    project.write("pytestmark = pytest.mark.spanreel\ndef test_a(): ask()")
    Path("recordings/test_agent/gold.jsonl").write_text('{"question": 1}\n')
    unlink = Path.unlink

    def refuse(path, **settings):
        if path.stem == "test_b":
            raise PermissionError(13, "Permission denied")
        unlink(path, **settings)

    monkeypatch.setattr(Path, "unlink", refuse)
    result = project.run("--spanreel-prune")
    assert "test_b.duckdb is still there: Permission denied" in result.text and "gold" not in result.text
    assert len(project.recordings()) == 3


def test_the_advice_for_a_tests_own_session_is_pytests_flag(project):
    project.write('@spanreel.session("own")\ndef test_a(): ask()')
    assert "`pytest TESTS --spanreel-mode=record`" in project.run("--spanreel-mode=replay").text
    assert project.run("--spanreel-mode=record").live == 1


def test_the_advice_for_a_marked_test_keeps_the_runs_flags(project):
    project.write("@pytest.mark.spanreel\ndef test_a(): ask('ann@example.com')")
    flags = [
        "--spanreel-dir=recs",
        "--spanreel-redact=email",
        "--spanreel-redact=card",
        "--spanreel-freeze-time",
    ]
    flags += ["--spanreel-providers=127.0.0.1=groq", "--spanreel-providers=other.test=mistral"]
    text = project.run(*flags, "--spanreel-recording-format=jsonl", "--spanreel-mode=replay").text
    project.run(*shlex.split(text.split("with `pytest ")[1].partition("`")[0])).assert_outcomes(passed=1)
    stored = Path("recs/test_agent/test_a.jsonl").read_text("utf-8")
    assert "REDACTED-email" in stored and '"groq"' in stored
    project.write("@pytest.mark.spanreel(mode='replay')\ndef test_a(): ask()")
    assert 'record it with mode="record"' in project.run().text
