# ruff: noqa: E501  (a table of messages reads best with one on each line)
import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from spanreel.scenarios.files import load_scenario, write_yaml
from spanreel.scenarios.model import clauses_of, json_schema
from spanreel_exporter.documents import load_yaml
from spanreel_instrumentation.errors import SpanreelError

ROOT = Path(__file__).parents[2]
SHIPPED = [*ROOT.glob("spanreel/scenarios/starters/*.yaml"), *ROOT.glob("examples/scenarios/*.yaml")]
STOCK = """\
name: stock_agent
agent:
  model: smol360M-tools       # a comment
  system_prompt: "You answer questions about stock."
  tools:
    - name: count_items
      description: "Count an item in the warehouse"
      parameters: {type: object, properties: {item: {type: string}}, required: [item]}
      mock_responses: [{count: 17}]
steps:
  - user_message: "How many lamps do we have?"
    expectations:
      - {type: tool_called, tool: count_items}
      - {type: response_contains, values: ["17"]}
"""


def loaded(text, encoding="utf-8"):
    Path("s.yaml").write_bytes(text.encode(encoding))
    return load_scenario(Path("s.yaml"))


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs/scenario.schema.json").read_text())
    assert published == json_schema(), "Run: spanreel scenario schema > docs/scenario.schema.json"
    jsonschema.Draft202012Validator.check_schema(published)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_shipped_scenarios_fit_the_schema_and_survive_being_written(path):
    jsonschema.validate(yaml.safe_load(path.read_text()), json_schema())
    scenario = load_scenario(path)
    assert loaded(yaml.safe_dump(scenario.as_data())).model_dump() == scenario.model_dump()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("system_prompt", "system_promt", "line 4, agent.system_promt: unknown field. Did you mean 'system_prompt'?"),
        ("steps:", "stepz:", "line 10, stepz: unknown field. Did you mean 'steps'?"),
        ("mock_responses", "mock_respones", "line 9, agent.tools[0].mock_respones: unknown field. Did you mean"),
        ("tool_called", "tool_caled", "line 13, steps[0].expectations[0].type: unknown expectation 'tool_caled'. Did you mean 'tool_called'?"),
        ("values:", "valeus:", "line 14, steps[0].expectations[1].valeus: unknown field. Did you mean 'values'?"),
        (', values: ["17"]', "", "line 14, steps[0].expectations[1].values: this field is required."),
        ('["17"]', "[]", "line 14, steps[0].expectations[1].values: "),
        ("tool: count_items", "tool: count_item", "line 13, steps[0].expectations[0].tool: the agent has no tool 'count_item'. Did you mean 'count_items'?"),
        ("  tools:", "  provider: olama\n  tools:", "line 5, agent.provider: Unknown provider 'olama'. Did you mean 'ollama'?"),
        ("  tools:", "  temperature: warm\n  tools:", "line 5, agent.temperature: expected a valid number"),
        ("  model: smol360M-tools", "", "line 2, agent: give a model or an entrypoint."),
        ("response_contains, values: [\"17\"]", "response_matches_regex, pattern: '('", "line 14, steps[0].expectations[1].pattern: not a regular expression"),
        ("tool_called, tool", "tool_call_count, tool", "line 13, steps[0].expectations[0]: give exactly, at_least or at_most."),
        ("type: tool_called, tool", "kind: tool_called, tool", "line 13, steps[0].expectations[0]: an expectation needs a type"),
        ("    expectations:\n", "    expectations: []\n    expectations:\n", "line 13, expectations: given twice."),
        ("    expectations:\n", "    expect: []\n    expectations:\n", "line 12, steps[0].expect: it is a spelling of 'expectations'"),
        ("  tools:", "\ttools:", "Not valid YAML at line 5"),
    ],
)  # fmt: skip
def test_a_mistake_names_the_file_line_and_field(old, new, message):
    with pytest.raises(SpanreelError) as raised:
        loaded(STOCK.replace(old, new))
    assert str(raised.value).startswith("s.yaml")
    assert message in str(raised.value)
    assert len(str(raised.value).splitlines()) == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [("system_prompt", "system_promt"), ("tool_called", "tool_caled"), (', values: ["17"]', "")],
)
def test_the_schema_refuses_mistakes_too(old, new):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(STOCK.replace(old, new)), json_schema())


@pytest.mark.parametrize(
    "text", ["", "- a list", "a: !!python/object/apply:os.getcwd []", "? [a]\n: b", "[" * 999]
)
def test_what_is_no_scenario_is_refused(text):
    with pytest.raises(SpanreelError, match=r"s\.yaml"):
        loaded(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_like_a_clean_one(encoding):
    assert loaded(STOCK.replace("\n", "\r\n"), encoding) == loaded(STOCK)


@pytest.mark.parametrize(
    ("written", "expects"),
    [
        ("{type: tool_called, tool_name: a}", "tool_called a"),
        ("{type: tool_called, name: a}", "tool_called a"),
        ("{type: tool_called, params: {tool: a}}", "tool_called a"),
        ("tool_called: a", "tool_called a"),
        ("no_tool_errors", "no_tool_errors"),
        ("{type: tool_args_contain, tool: a, arguments: {x: 1}}", 'tool_args_contain a {"x": 1}'),
        ("{type: tool_args_contain, tool: a, key: x, value: 1}", 'tool_args_contain a {"x": 1}'),
        ("{type: tool_args_contain, tool: a, values: [lamp]}", 'tool_args_contain a ["lamp"]'),
        ("{type: response_contains, value: 17}", 'response_contains "17"'),
        ("{type: response_not_contains, text: no}", 'response_not_contains "no"'),
        ("{type: response_matches_regex, regex: a+}", "response_matches_regex a+"),
        ("{type: latency_under, max_ms: 1500}", "latency_under 1.50s"),
        ("{type: latency_under, seconds: 1.5}", "latency_under 1.50s"),
        ("latency_under: 1.5s", "latency_under 1.50s"),
        ("{type: tool_call_count, count: 2}", "tool_call_count exactly 2"),
        ("{type: tool_call_count, tool: a, min: 1, max: 2}", "tool_call_count a at least 1, at most 2"),
        ("{type: tool_call_count, count: 2, operator: at_most}", "tool_call_count at most 2"),
        ("{type: llm_judge, rubric: Is kind, name: tone}", "tone"),
        ("{type: sql, sql: select 1, expected: 1}", "sql select 1 = 1"),
    ],
)
def test_spellings_of_other_harnesses(written, expects):
    text = f"{STOCK}      - {written}\n"
    scenario = loaded(text)
    assert scenario.steps[0].expectations[-1].expects == expects
    assert loaded(yaml.safe_dump(scenario.as_data())).steps[0].expectations[-1].expects == expects
    jsonschema.validate(yaml.load(text.replace("text: no", "text: 'no'"), yaml.SafeLoader), json_schema())


@pytest.mark.parametrize("number", ["19.90", "3.", "0.00001", "1.5e+3", "12345678901234567890.25"])
def test_an_unquoted_number_is_text_as_written_and_elsewhere_a_number(number):
    text = STOCK.replace('"17"', number).replace("count: 17", f"count: {number}")
    text += f"      - tool_args_contain: {{args: {{price: {number}}}}}\n"
    for scenario in (loaded(text), loaded(yaml.safe_dump(loaded(text).as_data()))):
        _, contains, arguments = scenario.steps[0].expectations
        assert contains.values == [number]
        assert json.dumps(arguments.args) == json.dumps({"price": float(number)})
        assert json.dumps(scenario.agent.tools[0].mocks) == json.dumps([{"count": float(number)}])


def test_clauses_are_sentences_and_lines():
    prompt = "Be brief, e.g. one line. Count to 3. Why?\n1. First\n2. Second"
    assert "".join(clauses_of(prompt)) == prompt
    expected = ["Be brief, e.g. one line.", "Count to 3.", "Why?", "1. First", "2. Second"]
    assert [clause.strip() for clause in clauses_of(prompt)] == expected


def test_init_writes_scenarios_and_keeps_edited_ones(cli):
    assert cli("scenario", "init", "--model", "mine:7b").code == 0
    assert load_scenario(Path("scenarios/stock_agent.yaml")).agent.model == "mine:7b"
    Path("scenarios/stock_agent.yaml").write_text("edited")
    assert "Kept" in cli("scenario", "init").out
    assert Path("scenarios/stock_agent.yaml").read_text() == "edited"


@given(st.text(st.sampled_from("a1é. \n\r\t\0#:'\x85\xa0\u2028\u2029\ufeff"), max_size=6))
def test_a_written_text_reads_back_the_same(tmp_path_factory, text):
    write_yaml(
        path := tmp_path_factory.getbasetemp() / "written.yaml", {"steps": [{"text": text}]}, "A note."
    )
    assert load_yaml(path.read_bytes()) == {"steps": [{"text": text}]}
