"""Chat prompts equal those of transformers."""

import json

import pytest
from jinja2 import TemplateError
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import render_jinja_template

MESSAGES = [
    {"role": "system", "content": "  Be brief. "},
    {"role": "user", "content": 'Héllo <b>&\n"wörld" 🌍 it\'s 12  34'},
    {"role": "assistant", "content": "<think>\nhm\n</think>\n\nHi."},
    {"role": "user", "content": "{{ not_a_template }}"},
]
TOOLS = [
    {"name": "weather", "parameters": {"type": "object", "items": {"z": 1.5, "a": [True, None]}, "required": []}},
    {"name": "Add", "description": "é <\t> 🌍\x7f\x01", "parameters": {}},
]
VARIABLES = {"tools": TOOLS, "enable_thinking": False, "n": 7, "s": " a,B ,,é c "}

TEMPLATES = [
    # White space
    "  {% if true %}\n  a\n  {% endif %}\n {# c #}\n\t{{ 1 }}\n  {%+ if 1 +%}\n b {% endif %}  \n",
    "a \n {{- 1 -}} \n b {#- c -#} d {%- if 1 -%}\n e {%- endif %}\r\nf\rg\n\n",
    "  {% raw %}\n {{ x }} {% if %}\n  {% endraw %}\n a {%- raw -%} b {%- endraw -%} c { } }}",
    # Statements
    "{% for m in messages %}{{ loop.index0, loop.index, loop.first, loop.last, loop.length, loop.revindex }}"
    "{{ loop.previtem.role if loop.previtem }}{{ (loop.nextitem or {}).role }}{{ loop.cycle('a', 'b') }}{% endfor %}",
    "{% for m in messages if m.role == 'user' %}{{ loop.index }}/{{ loop.length }}{% else %}none{% endfor %}"
    "{% for x in nothing %}x{% else %}empty{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}",
    "{% set ns = namespace(done=false) %}{% for m in messages if not ns.done %}{{ m.role }}"
    "{% set ns.done = m.role == 'user' %}{% endfor %}",
    "{% for i in range(9) %}{% if i is odd %}{% continue %}{% elif i > 5 %}{% break %}{% endif %}{{ i }}{% endfor %}"
    "{% for i in [1] %}{% break %}{% else %}else{% endfor %}",
    "{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}"
    "{% if x %}{% set y, z = 2, 3 %}{% endif %}{{ y, z }}{% with x = 5, w = x %}{{ x, w }}{% endwith %}{{ x }}",
    "{% set a %} x{{ n }} {% endset %}{% set b | trim | upper %} y {% endset %}[{{ a }}{{ b }}]"
    "{% filter replace('a', 'b') %}aa{% endfilter %}{% generation %}g{% set a = 1 %}{% endgeneration %}{{ a }}",
    "{% macro f(k, d=n + 1, e=none) %}{% if k %}{{ f(k - 1, e=k) }}{% endif %}{{ k, d, e, later }}{% endmacro %}"
    "{% set later = 1 %}{{ f(2) | length }}{{ f(1, 0) }}{% macro g(a) %}{{ a, varargs, kwargs }}{% endmacro %}"
    "{{ g(1, 2, b=3) }}{% macro h() %}<{{ caller(4) }}>{% endmacro %}{% call(v) h() %}{{ v }}{% endcall %}",
    # Expressions
    "{{ 1 + 2 * 3, -n // 2, -n % 3, n % -3, n / 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, 7.5 // 2, -7.5 % 2, true + 1 }}",
    "{{ 1e3, 1e16, 1e15, 1e-5, 0.1 + 0.2, 1_000, -0.0, 6 / 3 }}{{ 'a' ~ 1 ~ none ~ x }}{{ 'ab' * 2 }}"
    "{{ 2 * [0] + [1] }}",
    "{{ 1 < 2 <= 2, 3 > 2 >= 3, 'a' < 'é', [1, 2] < [1, 3], 1 == 1.0 == true, (1,) == [1], x == y, x != none }}",
    "{{ 'a' in s, 'q' not in s, 1 in [1], 'name' in tools[0], 1 in x, not 1 in [2], {'a': 1, "
    "'b': 2} == dict(b=2, a=1) }}",
    "{{ 0 or 'b', '' and 1, x or none, 1 if x else 2 if n else 3 }}{{ 1 if false }}{{ -n | abs }}"
    "{{ not x is defined }}",
    "{{ s[1], s[-4], s[2:], s[:-2], s[::-1], s[8:1:-3], s[99:], messages[1:][::2] | length, [[1, 2]].0.1 }}{{ s[99] }}",
    "{{ messages[1] }}{{ tools }}{{ {'a': {'b': {}}, 1: ()} }}{{ [\"it's\", '\\u00a0\\n\\\\'] }}{{ none }}{{ true }}",
    "{{ 'a\\tb\\x41\\101\\U0001F30D' \"c\" }}{{ tools[0].parameters['items'].z }}"
    "{{ tools[0].parameters.items is mapping }}",
    "{{ '%s %5d|%-4s|%.2f %03d %r %%' % ('a', 3, 'b', 2, 7, 'c') }}{{ '%(a)s' % {'a': 1} }}{{ '%s' | format([1]) }}",
    "{{ '{} {{}} {:>4}|{:.2f}|{k!r}|{:03d}'.format(none, 'é', 1, 7, k='v') }}{{ '{1}{0}'.format(1, 2.0) }}",
    "{{ '<' + '<' | safe + '\"' }}{{ '<' ~ '<' | safe }}{{ messages[1].content | e }}",
    # Filters
    "{{ tools | tojson }}{{ tools | tojson(indent=2) }}{{ tools | tojson(ensure_ascii=true, sort_keys=true) }}"
    "{{ {1: (2, 3), none: 1e20} | tojson(separators=(',', ':')) }}{{ messages | tojson(indent=0) }}",
    "{{ s | length, s | trim, s | trim(' a'), s | upper, s | lower, s | title, 'éA b' | capitalize, "
    "'ß' | upper, s | list }}",
    "{{ x | default('d'), '' | default('d'), '' | d('d', true), none | default(1), "
    "x | default(none), x | string, x | length }}",
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join('|') }}"
    "{{ messages | rejectattr('role', 'in', ['user']) | list | length }}{{ [0, 1, 2] | select | list }}"
    "{{ [1, 2, 3] | reject('gt', 1) | map('string') | list }}"
    "{{ tools | map(attribute='parameters.type', default=0) | list }}",
    "{% set g = [1, 2, 3] | select %}{{ g | first, g | list, g | list }}{{ 'true' if [] | select }}",
    "{{ tools | sort(attribute='name') | join(',', 'name') }}{{ ['b', 'A', 'a'] | sort(reverse=true) }}"
    "{{ {'b': 1, 'A': 2} | dictsort }}{{ {'b': 1, 'A': 2} | dictsort(by='value') }}{{ tools[1] | items | list }}",
    "{{ [3, 1, 2] | min, ['a', 'B'] | max, [1, 2.5] | sum, ['a', 'A', 'b'] | unique | list, [1, 2] | reverse | list }}"
    "{{ s | reverse, s | first, tools[0] | last, [1, 2] | last }}{{ [] | first }}",
    "{{ ' 12 ' | int, '1.9' | int, 'x' | int(5), none | int, -1.9 | int, 'ff' | int(base=16), "
    "'1e2' | float, 'x' | float }}"
    "{{ 2.5 | round, 2.675 | round(2), 1.21 | round(1, 'ceil'), 1250 | round(-2), 3 | round }}",
    "{{ 'a\n\nb\n' | indent }}|{{ 'a\n\nb' | indent('> ', true, true) }}|{{ s | replace(',', ';', "
    "2) | replace('', '.') }}",
    # Tests
    "{% for v in [x, none, true, false, 1, 1.5, 's', [], {}, (), {}.items(), range] %}{{ v is defined, v is none,"
    " v is boolean, v is true, v is false, v is integer, v is float, v is number, v is string, v is mapping,"
    " v is iterable, v is sequence, v is callable, v is sameas false }}\n{% endfor %}",
    "{{ n is divisibleby 7, n is even, n is not eq(7), n is in [7], 'ab' is lower, 'Ab' is upper, n is ge 8 }}",
    # Methods
    "{{ s.split(), s.split(','), s.split(',', 1), s.split(none, 1), s.rsplit(',', 1), "
    "s.rsplit(maxsplit=1), ''.split(',') }}",
    "{{ s.strip(), s.lstrip(), s.rstrip('c é'), s.startswith(' a'), s.endswith(('x', ' ')), s.startswith('B', 3) }}",
    "{{ s.find('c'), s.find(',', 3), s.rfind('z'), s.index('B'), s.count(','), s.replace(',', ''), "
    '"it\'s a1b".title() }}',
    "{{ s.partition(','), s.rpartition('z'), s.removeprefix(' a'), s.removesuffix('c '), '-'.join(['a', 'b']) }}"
    "{{ 'a\\r\\nb\\n\\nc'.splitlines(), '12'.isdigit(), 'é'.isalpha(), ''.isspace(), 'a1'.isalnum(), 'A'.isupper() }}",
    "{% set t = tools[0] %}{{ t.get('name'), t.get('x'), t.get('x', 1), t.keys() | list, t.values() | first }}"
    "{% for k, v in t.items() %}{{ k }}{% endfor %}{{ [1, 2, 1].count(1), [1, 2].index(2), "
    "{'pop': 1}.pop is defined }}",
    # Variables and functions
    "{{ bos_token, eos_token, pad_token, documents, add_generation_prompt, enable_thinking }}",
    "{{ range(3) | list, range(5, 0, -2) | list, dict([('a', 1)], b=2) }}{{ strftime_now('%d %b %Y') | length }}",
]
FAILING = [
    "{{ raise_exception('Roles must alternate') }}",
    "{{ x.y }}",
    "{{ 'a' + 1 }}",
    "{{ 'a' + x }}",
    "{{ 1 / 0 }}",
    "{{ 1 < 'a' }}",
    "{{ 1 in 'a' }}",
    "{{ none | length }}",
    "{{ x | tojson }}",
    "{{ messages.append(1) }}",
    "{{ 1 | no_such_filter }}",
    "{% for x in none %}{% endfor %}",
    "{% set a, b = [1] %}",
    "{% set messages.x = 1 %}",
    "{% macro f() %}{% endmacro %}{{ f(1) }}",
    "{% if true %}",
    "{{ range .Messages }}{{ .Content }}{{ end }}",
]


@pytest.fixture
def folder(tmp_path):
    """A tokenizer of single bytes, so that the decoded text is the prompt. It adds BOS to plain text."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 256)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    (tmp_path / "messages.json").write_text(json.dumps(MESSAGES))
    return tmp_path


def arguments(folder, template):
    (folder / "chat_template.jinja").write_bytes(template.encode())
    return "tokenize", folder, "--messages", folder / "messages.json", "--template-variables", json.dumps(VARIABLES)


def reference_text(template):
    variables = {"add_generation_prompt": True, "bos_token": "<s>", "eos_token": "</s>", **VARIABLES}
    return render_jinja_template([MESSAGES], chat_template=template, **variables)[0][0]


@pytest.mark.parametrize("template", TEMPLATES, ids=range(len(TEMPLATES)))
def test_template_renders_as_in_transformers(planish, folder, template):
    assert planish.json(*arguments(folder, template))["text"] == reference_text(template)


@pytest.mark.parametrize("template", FAILING)
def test_template_fails_as_in_transformers(planish, folder, template):
    with pytest.raises((TemplateError, TypeError, ValueError, ZeroDivisionError)):
        reference_text(template)
    result = planish(*arguments(folder, template), check=False)
    assert result.returncode == 1
    assert "chat template" in result.stderr
    assert "line 1" in result.stderr


@pytest.mark.parametrize("template", ["{{ bos_token }}{{ messages[1].content }}{{ eos_token }}", "no BOS"])
def test_prompt_has_only_the_special_tokens_of_the_template(planish, folder, template):
    ids = planish.json(*arguments(folder, template))["ids"]
    assert ids == PreTrainedTokenizerFast.from_pretrained(folder).apply_chat_template(MESSAGES, return_dict=False)


def test_a_template_for_tools_in_a_file_of_its_own(planish, folder, tmp_path):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    tokenizer.chat_template = {"default": "plain", "tool_use": "{{ tools[0].name }}"}
    saved = tmp_path / "saved"
    tokenizer.save_pretrained(saved)
    assert (saved / "additional_chat_templates/tool_use.jinja").exists()
    chat = ["tokenize", saved, "--chat", "-p", "Hi"]
    assert planish.json(*chat)["text"] == "plain"
    assert planish.json(*chat, "--template-variables", json.dumps({"tools": TOOLS}))["text"] == "weather"


def test_smollm2_prompts(planish, hub_model, folder):
    model = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    # AutoTokenizer would rebuild it as GPT-2's, without the splitting of digits that tokenizer.json asks for.
    reference = PreTrainedTokenizerFast.from_pretrained(model)
    system, user = MESSAGES[0]["content"], MESSAGES[1]["content"]
    for flags, messages in [
        (["--chat", "-p", user], MESSAGES[1:2]),
        (["--chat", "--system", system, "-p", user], MESSAGES[:2]),
        (["--messages", folder / "messages.json"], MESSAGES),
    ]:
        assert planish.json("tokenize", model, *flags) == {
            "ids": reference.apply_chat_template(messages, add_generation_prompt=True, return_dict=False),
            "text": reference.apply_chat_template(messages, add_generation_prompt=True, tokenize=False),
        }
