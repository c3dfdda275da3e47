"""Constrained answers and tool calls. A random model stumbles through them, and jsonschema judges."""

import datetime
import enum
import json
import shutil
import uuid
from typing import Annotated, Literal

import jsonschema
import openai
import pydantic
import pytest
from serve_support import serving
from tiny_models import edit_json, save_tiny_model
from tokenizers import Tokenizer


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def chain_of_references(levels):
    links = {str(level): {"$ref": f"#/$defs/{level + 1}"} for level in range(2, levels)}
    return {"$ref": "#/$defs/2", "$defs": links | {str(levels): {"type": "null"}}}


SCHEMAS = [
    True,
    {"type": ["integer", "null"]},
    {"type": "number"},
    {"type": "integer", "minimum": -17, "exclusiveMaximum": 203},
    {"type": "number", "exclusiveMinimum": 0.1, "maximum": 0.25},
    {"type": "string", "minLength": 2, "maxLength": 5},
    {"enum": ['a "b"', "é\n", 1.5, None, {"k": [1]}]},
    {"type": "string", "enum": ["a", 1, "bb"], "minLength": 2},
    {"type": "string", "pattern": r'^[A-Cé-ë]{2}-\d+(x|y"|\\)?[^a-z\s]\W\S.$'},
    {"type": "string", "pattern": "[a-m]|^z"},
    *({"type": "string", "format": name} for name in ("date", "uuid", "ipv4", "email")),
    {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 4},
    {"prefixItems": [{"const": 1}, {"type": "null"}], "items": False, "minItems": 1},
    {"properties": {"a": {"const": 1}, "b": {"const": 2}, "c": False, "d": {}}, "required": ["b", "e"]},
    {"type": "object", "additionalProperties": {"type": "boolean"}},
    {"type": "integer", "anyOf": [{"maximum": -5}, {"minimum": 5}]},
    {"allOf": [{"type": "integer"}, {"minimum": 3}, {"maximum": 4}]},
    {"format": "uri", "minLength": 1, "maxLength": 2083},
    {"pattern": "^[a-c]+$", "minLength": 2, "maxLength": 3},
    {"type": ["string", "null", "number"], "anyOf": [{"type": "integer"}, {"type": "null"}]},
    {
        "allOf": [{"$ref": "#/$defs/a"}, {"$ref": "#/$defs/b"}],
        "$defs": {
            "a": {"properties": {"x": {"minimum": 1}, "y": {"type": "null"}}, "required": ["x"]},
            "b": {"properties": {"x": {"minimum": 3, "maximum": 4}, "z": {"$ref": "#", "type": "object"}}},
        },
    },
    record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
]


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    colour: Colour
    born: datetime.datetime
    naps: datetime.timedelta


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    tag: uuid.UUID
    fed: datetime.time | None


class Owner(pydantic.BaseModel):
    name: Annotated[str, pydantic.Field(max_length=8, description="First name")]
    age: Annotated[int, pydantic.Field(ge=0, lt=130)]
    pets: Annotated[list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]], pydantic.Field(max_length=2)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("schemas"), "llama", max_position_embeddings=4096)


@pytest.fixture(scope="module")
def hurried(model):
    """Sampling that soon closes what it opens."""
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    return {"seed": 0, "temperature": 2, "logit_bias": {tokenizer.token_to_id(token): 5 for token in '"]}'}}


@pytest.fixture(scope="module")
def server(planish, model):
    with serving(planish, model) as started:
        yield started


def format_of(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}


@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_answers_meet_the_schema(server, hurried, schema):
    choices = server.chat("Go", n=24, response_format=format_of(schema), **hurried).choices
    for choice in choices:
        assert choice.finish_reason == "stop"
        jsonschema.validate(json.loads(choice.message.content), schema, format_checker=jsonschema.FormatChecker())
    assert len({choice.message.content for choice in choices}) > (schema != SCHEMAS[7])


def test_every_listed_value_within_bounds_can_come(server, hurried):
    schema = {"type": "number", "minimum": 0, "enum": [1e-5, 0.5, -1, "a"]}
    choices = server.chat("Go", n=32, response_format=format_of(schema), **hurried).choices
    assert {json.loads(choice.message.content) for choice in choices} == {1e-5, 0.5}


def test_json_mode_and_the_clients_own_parsing(server, hurried):
    for choice in server.chat("Go", n=16, response_format={"type": "json_object"}, **hurried).choices:
        assert isinstance(json.loads(choice.message.content), dict)
    messages = [{"role": "user", "content": "Go"}]
    answer = server.client.chat.completions.parse(model="m", messages=messages, response_format=Owner, n=32, seed=0)
    assert {pet.kind for choice in answer.choices for pet in choice.message.parsed.pets} == {"cat", "dog"}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "array", "uniqueItems": True}, "'uniqueItems' cannot be enforced"),
        ({"type": "text"}, "no type"),
        ({"type": "string", "format": "password"}, "'password' is not supported"),
        ({"type": "string", "pattern": "(?=a)b"}, "look-around"),
        ({"pattern": r"^\S+$", "enum": ["café", "tea"]}, "may not meet"),
        ({"allOf": [record(a={}), record(b={})]}, "from two places"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "allows no value"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "Use anyOf"),
        ({"$ref": "other.json"}, "does not hold"),
        ({"$ref": "#"}, "refers to itself"),
        ({"properties": {"a": 1}}, "must be an object"),
        ({"required": [1]}, "malformed"),
        ({"anyOf": [{"const": 1}] * 20_000}, "more than 20000 parts"),
        (chain_of_references(129), "more than 128 deep"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused(server, schema, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        server.chat("Go", response_format=format_of(schema))


def tool_template(call):
    return (
        "{{ tools | tojson }}{% for m in messages %}{{ m.role }}: {{ m.content }}"
        "{% for call in m.tool_calls or [] %}" + call + "{% endfor %}</s>{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )


NAME, ARGUMENTS = '"name": "{{ call.function.name }}"', "{{ call.function.arguments | tojson }}"
CALL_FORMS = [
    "<call>\n{" + NAME + ', "arguments": ' + ARGUMENTS + "}\n</call>",
    "{" + NAME + ', "parameters": ' + ARGUMENTS + "}",
    "</s>[{" + NAME + ', "arguments": ' + ARGUMENTS + ', "id": "{{ call.id }}"}]',
]
WEATHER = record(city={"type": "string", "maxLength": 6}, days={"type": "integer", "minimum": 1, "maximum": 7})
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": WEATHER, "strict": True}},
    {"type": "function", "function": {"name": "time"}},
]


def with_template(model, folder, call):
    edit_json(shutil.copytree(model, folder / "m") / "tokenizer_config.json", chat_template=tool_template(call))
    return folder / "m"


@pytest.mark.parametrize("form", CALL_FORMS, ids=["tagged", "bare", "listed"])
def test_tools_are_called_as_the_template_writes_them(planish, model, tmp_path, form):
    messages = [{"role": "user", "content": "Rain?"}]
    fields = {"tools": TOOLS, "seed": 0, "n": 12, "tool_choice": "required"}
    with serving(planish, with_template(model, tmp_path, form)) as server:
        whole = server.chat(messages, **fields)
        calls = [[(c.function.name, c.function.arguments) for c in one.message.tool_calls] for one in whole.choices]
        assert {(one.finish_reason, one.message.content) for one in whole.choices} == {("tool_calls", None)}
        assert max(map(len, calls)) > 1 and {name for some in calls for name, _ in some} == {"weather", "time"}
        for name, arguments in sum(calls, []):
            jsonschema.validate(json.loads(arguments), WEATHER if name == "weather" else record())
        with server.client.chat.completions.stream(model="m", messages=messages, **fields) as stream:
            streamed = stream.get_final_completion().choices
        assert [[(c.function.name, c.function.arguments) for c in one.message.tool_calls] for one in streamed] == calls

        named = server.chat(messages, **fields | {"tool_choice": {"type": "function", "function": {"name": "time"}}})
        assert {tuple(call.function.name for call in one.message.tool_calls) for one in named.choices} == {("time",)}
        for choice in "auto", "none":
            free = server.chat(messages, tools=TOOLS, tool_choice=choice, max_tokens=20, seed=0)
            assert free.choices[0].message.tool_calls is None and free.choices[0].message.content

        reply = named.choices[0].message
        result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "noon"}
        further = server.chat([*messages, reply, result], tools=TOOLS, max_tokens=1)
        assert further.usage.prompt_tokens > named.usage.prompt_tokens + len('{"name": "time", "arguments": {}}noon')


def test_calls_that_are_not_json_are_refused(planish, model, tmp_path):
    form = "<function={{ call.function.name }}>{{ call.function.arguments.key }}</function>"
    with (
        serving(planish, with_template(model, tmp_path, form)) as server,
        pytest.raises(openai.BadRequestError, match="other than JSON"),
    ):
        server.chat("Rain?", tools=TOOLS)
