"""Changes a request within its own API. Whatever the change doesn't touch stays as the SDK spelled it.

The neutral model can't write all that it reads, so a body is never written anew. Each piece is written
with and without the change, and only the difference goes into the body.
"""

import json
import re
from dataclasses import replace
from urllib.parse import quote, unquote

from spanreel_instrumentation.dialects import WritingDialect
from spanreel_instrumentation.dialects.conversion import losses
from spanreel_instrumentation.dialects.framing import encode
from spanreel_instrumentation.dialects.writing import of_type, pick
from spanreel_instrumentation.exchange import Request
from spanreel_instrumentation.model import Json, Prompt, parts_in, text_of
from spanreel_instrumentation.providers import provider_name
from spanreel_replayer.changes import Edit
from spanreel_replayer.fitting import Fitting

_LISTS = ("messages", "input", "contents", "tools")
_SYNONYMS = {
    "maxcompletiontokens": "maxtokens",
    "responsejsonschema": "responseschema",
    "parametersjsonschema": "parameters",
}
# The APIs refuse these settings beside such a tool choice.
_RULED_OUT = {"auto": ("allowedfunctionnames",), "none": ("allowedfunctionnames", "disableparalleltooluse")}


class RequestPatch:
    def __init__(self, request: Request, dialect: WritingDialect, edit: Edit) -> None:
        self._dialect, self._edit, self._url = dialect, edit, request.url
        self.losses: list[str] = []
        """What the API, or its writer, can't carry."""
        body = self._body(dialect.itemised(json.loads(request.body)))
        headers = {name: value for name, value in request.headers.items() if name != "content-length"}
        self.request = Request(request.method, self._new_url(), headers, encode(body))

    def _body(self, sent: Json) -> Json:
        if self._edit.changes.response_format:
            sent.pop("output_format", None)  # Anthropic's older field for it
        lists = {key: sent[key] for key in _LISTS if isinstance(sent.get(key), list)}
        before = self._read({key: value for key, value in sent.items() if key not in lists})
        after = self._edit.whole(replace(before, tools=self._read(sent).tools))
        if self._edit.changes.response_format:
            provider = provider_name(self._url, "", self._dialect, {})
            after = (fitting := Fitting(self._dialect, self._dialect, provider)).format(after, before)
            self.losses += fitting.losses
        if self._edit.changes.tool_choice and sent.get("functions") and not after.tools:
            self.losses.append("parameter 'tool_choice', which OpenAI's older functions don't follow")
        asked = {key: value for key, value in after.parameters.items() if value != before.parameters.get(key)}
        self.losses += losses(Prompt(parameters=asked), self._dialect, self._url)
        new = self._write(replace(after, tools=of_type(after.tools, "custom")))  # which only shape the choice
        body = _merged(sent, self._write(before), new)
        for key, items in lists.items():  # `new` has the system message, where that is one of the items
            body[key] = new.get(key, []) + [each for item in items for each in self._item(key, item)]
        if isinstance(choice := self._edit.changes.tool_choice, str):
            for key in body.keys() & {"tool_choice", "toolConfig", "tool_config"}:
                body[key] = _without(body[key], _RULED_OUT.get(choice, ()))
        if "model" not in sent:
            body.pop("model", None)
        return body

    def _item(self, key: str, sent: Json) -> list[Json]:
        before = self._read({key: [sent]})
        if (after := self._edit.piece(before)) == before:
            return [sent]
        if custom := of_type(after.tools, "custom"):
            reworded = _with_description(sent, custom[0])
        else:
            reworded = _with_text(sent, text_of(parts_in(after.messages)))
        if self._read({key: [reworded]}) == after:
            return [reworded]
        old, new = (self._write(prompt).get(key, []) for prompt in (before, after))
        items: list[Json] = [_merged(sent, old[0], new[0])] if len(old) == len(new) == 1 else new
        if self._read({key: items}) != after:
            self.losses += losses(after, self._dialect, self._url)
        return [sent] if key == "tools" and not items else items  # a tool that no writer has stays as it was

    def _read(self, body: Json) -> Prompt:
        return self._dialect.read_request(self._url, body)

    def _write(self, prompt: Prompt) -> Json:
        return json.loads(self._dialect.write_request(prompt, self._url).body)

    def _new_url(self) -> str:
        old, new = self._dialect.model_in_url(self._url), self._edit.changes.model
        if not (old and new):
            return self._url
        address, mark, query = self._url.partition("?")
        found = re.search(self._dialect.path, path := unquote(address))
        assert found
        start, end = path[: found.start("model") - 1], path[found.end("model") :]
        return f"{start}/{quote(new.removeprefix('models/'), safe='@/')}{end}{mark}{query}"


def _with_text(message: Json, text: str) -> Json:
    """With one text where its last was. Its other blocks may be of kinds that no writer has."""
    holder = "parts" if "parts" in message else "content"
    if text and isinstance(message.get(holder), str):
        return message | {holder: text}
    blocks = message[holder] if isinstance(message.get(holder), list) else []
    places = [place for place, block in enumerate(blocks) if isinstance(block, dict) and "text" in block]
    if not (places and text):
        return message
    kept = [block for place, block in enumerate(blocks[: places[-1]]) if place not in places]
    return message | {holder: [*kept, blocks[places[-1]] | {"text": text}, *blocks[places[-1] + 1 :]]}


def _with_description(sent: Json, tool: Json) -> Json:
    """For a custom tool, which no writer has."""
    new = pick(tool, "description")
    return sent | {"custom": sent["custom"] | new} if isinstance(sent.get("custom"), dict) else sent | new


def _merged(sent: Json, old: Json, new: Json) -> Json:
    """`sent`, with the difference between `old` and `new`. None stands for a field that is not there."""
    if all(isinstance(side, list) for side in (sent, old, new)) and len(sent) == len(old) == len(new):
        return list(map(_merged, sent, old, new))
    if old == new:
        return sent
    is_settings = isinstance(sent, dict) and all(isinstance(side or {}, dict) for side in (old, new))
    if sent == old or not is_settings or (sent.keys() & {"type", "role"} and not (old and new)):
        return new
    old, new, merged = old or {}, new or {}, dict(sent)
    spellings = {_meaning(name): name for name in sent}
    for name in old | new:
        if old.get(name) != new.get(name):
            spelled = spellings.get(_meaning(name), name)
            given = merged.pop(spelled, None)
            if name.endswith("JsonSchema"):  # Gemini's older fields take another kind of schema
                spelled, given = name, None
            if (value := _merged(given, old.get(name), new.get(name))) is not None:
                merged[spelled] = value
    return merged


def _without(value: Json, meanings: tuple[str, ...]) -> Json:
    if not isinstance(value, dict):
        return value
    return {name: _without(each, meanings) for name, each in value.items() if _meaning(name) not in meanings}


def _meaning(name: str) -> str:
    plain = name.replace("_", "").lower()
    return _SYNONYMS.get(plain, plain)
