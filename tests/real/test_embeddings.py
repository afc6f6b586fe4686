import shutil
import subprocess

import pytest

import spanreel
from spanreel.scripted import ScriptedProvider
from spanreel_instrumentation.errors import SpanreelError
from spanreel_replayer.embeddings import DEFAULT_MODEL, MODEL_VARIABLE
from spanreel_replayer.semantic import scorer_for
from tests.real.components import PROJECT, venv_with
from tests.replayer.what_if.sdks import Chat
from tests.support.semantic_pairs import PAIRS, compare_texts

pytest.importorskip("tokenizers")
hub = pytest.importorskip("huggingface_hub")


def test_a_paraphrase_matches_and_a_negation_does_not():
    scorer = scorer_for("embeddings")
    for old, new in [
        (PAIRS[0]["old"], PAIRS[0]["new"]),
        ("Why is the sky blue?", "What makes the sky blue?"),
    ]:
        result = compare_texts(old, new, scorer)
        assert result.score >= 0.85
        assert result.veto is None
    negated = compare_texts("Delete the file", "Do not delete the file", scorer)
    assert negated.score > 0.85
    assert "negation" in negated.veto


def test_shared_text_hides_no_other_question():
    shared = "Answer as the handbook says, and quote the section that applies. " * 60
    old, new = f"{shared}How do I boil an egg?", f"{shared}How do I file my taxes?"
    assert compare_texts(old, new, scorer_for("embeddings")).score < 0.5


def test_the_end_of_a_long_text_counts():
    assert scorer_for("embeddings")("bread " * 600 + "cats " * 600, "bread " * 600 + "taxes " * 600) < 0.95


def test_a_model_in_a_folder(tmp_path, monkeypatch):
    expected = scorer_for("embeddings")("a cat", "a kitten")
    monkeypatch.setenv(MODEL_VARIABLE, str(tmp_path))
    with pytest.raises(SpanreelError, match=r"folder with tokenizer\.json"):
        scorer_for("embeddings")
    (tmp_path / "onnx").mkdir()
    for name in ("tokenizer.json", "onnx/model.onnx"):
        shutil.copy(hub.hf_hub_download(DEFAULT_MODEL, name), tmp_path / name)
    assert scorer_for("embeddings")("a cat", "a kitten") == pytest.approx(expected)


def test_a_session_replays_a_paraphrase():
    with ScriptedProvider() as provider, spanreel.session("sky.jsonl"):
        recorded = Chat(provider.url)("Why is the sky blue?")
    with spanreel.session("sky.jsonl", semantic="embeddings") as run:
        assert Chat(provider.url)("What makes the sky blue?") == recorded
    assert 0.85 <= run.report.drift[0].score < 1


def test_the_newest_tokenizers_gives_the_same_scores():
    """Other test dependencies hold this venv's below version 1, which has another API."""
    python = venv_with(
        "embeddings", *PROJECT["project"]["optional-dependencies"]["embeddings"], "tokenizers>=1"
    )
    texts = "bread " * 600 + "cats " * 600, "bread " * 600 + "taxes " * 600
    code = "import sys, spanreel_replayer.embeddings as e; print(e.embedding_scorer()(*sys.argv[1:]))"
    score = subprocess.run([python, "-c", code, *texts], stdout=subprocess.PIPE, check=True).stdout
    assert float(score) == pytest.approx(scorer_for("embeddings")(*texts), abs=1e-4)
