"""Embedding APIs. Each input is a message. A reply has usage but no messages: vectors stay in the payload."""

from spanreel_instrumentation.dialects import cohere, openai_common, openai_usage
from spanreel_instrumentation.dialects.base import Dialect
from spanreel_instrumentation.dialects.gemini import media_counts
from spanreel_instrumentation.dialects.gemini_content import camel, read_parts
from spanreel_instrumentation.dialects.reading import Fields, first_known, rest, start_prompt, total
from spanreel_instrumentation.model import Json, Prompt, Reply, Usage


class _Embeddings(Dialect):
    operation = "embeddings"
    input_keys: tuple[str, ...]

    def read_request(self, url: str, body: Json) -> Prompt:
        prompt = start_prompt(body, {}, self.model_in_url(url))
        if key := next((key for key in self.input_keys if key in prompt.extra), None):
            prompt.messages = openai_common.read_inputs(prompt.extra.pop(key))
        return prompt

    def read_events(self, events: list[Fields]) -> Reply:
        body = rest(events[0]) if events else {}
        reply = Reply(model=body.get("model") or None, id=body.get("id"), usage=self._usage(body))
        reply.rare_counts, reply.charge = self._rare(body), openai_usage.charge_in(body.get("usage") or {})
        return reply

    def _rare(self, body: Fields) -> Fields:
        return {}

    def _usage(self, body: Fields) -> Usage:
        usage = body.get("usage") or {}
        counts = openai_usage.read_usage(usage)
        if counts.input_tokens is None:  # Voyage gives only the total, which is all input
            counts.input_tokens = usage.get("total_tokens")
        return counts


class OpenAIEmbeddings(_Embeddings):
    name = "openai_embeddings"
    provider = "openai"
    path = openai_common.DEPLOYMENT + "/embeddings"
    shapes = ("input",)
    input_keys = ("input",)


class OllamaEmbeddings(_Embeddings):
    name = "ollama_embeddings"
    provider = "ollama"
    path = "/api/embed(?:dings)?"
    shapes = ("model input", "model prompt")
    input_keys = ("input", "prompt")

    def _usage(self, body: Fields) -> Usage:
        return Usage(body["prompt_eval_count"]) if "prompt_eval_count" in body else super()._usage(body)


class CohereEmbeddings(_Embeddings):
    name = "cohere_embeddings"
    provider = "cohere"
    path = "/v[12]/embed"
    shapes = ("model texts", "input_type")
    input_keys = ("texts", "inputs")

    def _usage(self, body: Fields) -> Usage:
        return cohere.read_usage(body.get("meta") or {})

    def _rare(self, body: Fields) -> Fields:
        return cohere.rare_counts(body.get("meta") or {})


class BedrockEmbeddings(_Embeddings):
    name = "bedrock_embeddings"
    provider = "aws.bedrock"
    path = r"/model/(?P<model>.*embed.*)/invoke"
    shapes = ("",)
    input_keys = ("inputText", "texts", "inputs", "singleEmbeddingParams")

    def _usage(self, body: Fields) -> Usage:
        return Usage(body.get("inputTextTokenCount"))


class GeminiEmbeddings(_Embeddings):
    name = "gemini_embeddings"
    provider = "gcp.gemini"
    path = (
        r"/models/(?P<model>[^/]+(?!:predict)|[^/]*embed[^/]*)"  # other kinds of model take `predict` too
        r":(?:embedContent|batchEmbedContents|predict)"
    )
    shapes = ("content", "instances")

    def read_request(self, url: str, body: Json) -> Prompt:
        items = body.get("requests") or body.get("instances")
        prompt = Prompt(self.model_in_url(url), extra=rest(body, "requests", "instances") if items else {})
        prompt.messages = [
            {
                **camel(rest(item, "content", "model")),
                "role": "user",
                "parts": read_parts(item.get("content")),
            }
            for item in items or [body]
        ]
        return prompt

    def _usage(self, body: Fields) -> Usage:
        statistics = [
            each.get("embeddings", {}).get("statistics", {}) for each in body.get("predictions", ())
        ]
        counted = total(*(int(each["token_count"]) for each in statistics if "token_count" in each))
        return Usage(first_known(body.get("usageMetadata", {}).get("promptTokenCount"), counted))

    def _rare(self, body: Fields) -> Fields:
        lists = dict.fromkeys(("promptTokenDetails", "promptTokensDetails"), "input")  # and Vertex AI's
        return media_counts(body.get("usageMetadata", {}), lists, "tokenCount")
