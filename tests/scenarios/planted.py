"""Scripted models, some with a planted fault, and the scenarios that they play."""

import json
import random
from pathlib import Path

import yaml

from spanreel_instrumentation.dialects.framing import json_response
from spanreel_instrumentation.model import reply_of, text_of, tool_call_part

PROMPT = "You answer questions about stock. Be brief. Use metric units. Never guess."


def tool(name, *responses):
    parameters = {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]}
    return {"name": name, "description": name, "parameters": parameters, "mock_responses": list(responses)}


def step(message="How many lamps do we have?", *expectations):
    usual = [{"type": "tool_called", "tool": "count_items"}, {"type": "response_contains", "values": ["17"]}]
    return {"user_message": message, "expectations": list(expectations) or usual}


def write(path="stock.yaml", *, steps=None, agent=None, **more):
    usual = {"model": "scripted", "system_prompt": PROMPT, "tools": [tool("count_items", {"count": 17})]}
    data = {"name": "stock", "agent": usual | (agent or {}), "steps": steps or [step()], **more}
    Path(path).write_text(yaml.safe_dump(data, sort_keys=False))
    return Path(path)


def embedding(request):
    return json_response({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 1}})


def said(prompt, role):
    texts = [text_of(message["parts"]) for message in prompt.messages if message["role"] == role]
    return [text_of(prompt.system), *texts] if role == "system" else texts


def system(prompt):
    return "".join(said(prompt, "system"))


def result(prompt):
    """What the tool has just returned, as text, or None if the user spoke last."""
    last = prompt.messages[-1]["parts"][-1]
    if last["type"] != "tool_call_response":
        return None
    return last["response"] if isinstance(last["response"], str) else json.dumps(last["response"])


def call(name="count_items", **arguments):
    return reply_of(tool_call_part(name, arguments or {"item": "lamps"}))


def sound(prompt):
    if not said(prompt, "user")[-1].startswith("How many"):
        return "Noted."
    return call() if result(prompt) is None else f"We have {result(prompt)}."


def faulty(is_triggered):
    """Sound, but for a wrong answer whenever `is_triggered(prompt)`."""

    def model(prompt):
        answer = sound(prompt)
        return 'We have {"count": no}.' if result(prompt) is not None and is_triggered(prompt) else answer

    return model


def at_random(share, seed):
    chance = random.Random(seed)
    return faulty(lambda prompt: chance.random() < share)
