"""SDKs that can't share the main venv. Their tests run in one of their own."""

from tests.real.components import PROJECT, PYTEST, run_tests, venv_with


def test_the_previous_majors_of_openai_and_anthropic():
    others = [
        name for name in PROJECT["dependency-groups"]["test"] if not name.startswith(("openai", "anthropic"))
    ]
    python = venv_with("previous-majors", "openai[aiohttp]>=2,<3", "anthropic>=1,<2", *others)
    files = ["test_sdks.py", "test_streams.py", "test_hosts.py", "dialects/test_sdks.py"]
    unaffected = "gemini or groq or mistral or cohere or ollama or bedrock_"
    run_tests(python, "-k", f"not ({unaffected})", *(f"tests/instrumentation/{name}" for name in files))


def test_google_generativeai():
    run_tests(venv_with("generativeai", "google-generativeai", *PYTEST), "tests/real/generativeai_app.py")
