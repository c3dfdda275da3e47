"""ollama: and ngc: names. Nothing here reaches past loopback."""

import hashlib
import json
import os
import random
import socket
import subprocess
import time

import pytest
from gguf_files import program, write_gguf
from mock_hub import Reply
from mock_stores import OLD_KEY, PERSONAL_KEY, MockStore, ollama_manifest
from tiny_models import VOCABULARY, save_tiny_model

OLLAMA, NGC = "ollama:tiny", "ngc:org/team/tiny:1.0"
WEIGHTS = {OLLAMA: "model", NGC: "in a folder/model.safetensors"}
EXCHANGE = "{{ if .System }}[{{ .System }}]{{ end }}<{{ .Prompt }}>{{ .Response }}</s>"

both_stores = pytest.mark.parametrize("name", [OLLAMA, NGC])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("stores"), "llama", vocab_size=VOCABULARY + 1)


@pytest.fixture(scope="module")
def gguf_file(model, tmp_path_factory):
    return write_gguf(model, tmp_path_factory.mktemp("stores") / "m.gguf", "Q8_0")


@pytest.fixture
def name():
    return OLLAMA


@pytest.fixture
def server(name, model, gguf_file):
    if name == OLLAMA:
        files = {"config": b"{}", "model": gguf_file.read_bytes(), "template": EXCHANGE.encode(), "license": b"Free"}
    else:
        files = {f"in a folder/{path.name}": path.read_bytes() for path in model.iterdir()} | {"other.nemo": b"unused"}
    server = MockStore(files)
    yield server
    server.close()


@pytest.fixture
def env(server, tmp_path):
    addresses = dict.fromkeys(
        ["PLANISH_OLLAMA_REGISTRY", "NGC_CLI_API_URL", "NGC_CLI_AUTH_URL", "HF_ENDPOINT"], server.url
    )
    folders = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "OLLAMA_MODELS": str(tmp_path / "store")}
    return addresses | folders | {"NGC_CLI_API_KEY": "", "NGC_API_KEY": "", "no_proxy": "*"}


def write_store(root, layers, edit=lambda manifest: None):
    manifest = ollama_manifest(layers)
    edit(manifest)
    (root / "blobs").mkdir(parents=True, exist_ok=True)
    for data in layers.values():
        (root / "blobs" / f"sha256-{hashlib.sha256(data).hexdigest()}").write_bytes(data)
    (root / "manifests/registry.ollama.ai/library/tiny").mkdir(parents=True, exist_ok=True)
    (root / "manifests/registry.ollama.ai/library/tiny/latest").write_text(json.dumps(manifest))


def spoil(server, file, change):
    server.tamper = lambda request, reply: (
        change(reply) if request.cdn and request.path.endswith(file.split("/")[-1]) else None
    )


def transfers(server, name):
    return server.transfers(WEIGHTS[name].split("/")[-1])


@both_stores
def test_a_download_runs_and_is_kept(planish, server, env, name, model, gguf_file, tmp_path):
    flags = ["-p", "Hi", "--raw", "-n", 4, "--temperature", 0]
    expected = planish.json("run", gguf_file if name == OLLAMA else model, *flags)["ids"]
    assert planish.json("run", name, *flags, env=env)["ids"] == expected
    assert not server.transfers("license") and not server.transfers("other.nemo") and not (tmp_path / "store").exists()
    server.requests.clear()
    assert planish.json("run", name, *flags, env=env)["ids"] == expected
    assert not server.requests


@both_stores
def test_a_download_resumes_in_a_later_run(planish, server, env, name):
    def cut_then_refuse(reply):
        return Reply(403) if len(transfers(server, name)) > 1 else Reply(200, reply.headers, reply.body, cut_at=5000)

    spoil(server, WEIGHTS[name], cut_then_refuse)
    assert "HTTP 403" in planish.error("inspect", name, env=env)
    spoil(server, WEIGHTS[name], lambda reply: None)
    planish("inspect", name, env=env)
    assert [request.headers.get("range") for request in transfers(server, name)] == [None, *["bytes=5000-"] * 2]


@both_stores
def test_a_wrong_digest(planish, server, env, name):
    spoil(server, WEIGHTS[name], lambda reply: Reply(200, reply.headers, reply.body[:-1] + bytes([reply.body[-1] ^ 1])))
    assert "does not match its checksum" in planish.error("inspect", name, env=env)
    spoil(server, WEIGHTS[name], lambda reply: None)
    planish("inspect", name, env=env)
    assert len(transfers(server, name)) == 3


@both_stores
def test_wrong_names_and_refusals(planish, server, env, name):
    assert "Check the name" in planish.error("inspect", name.replace("tiny", "tinny"), env=env)
    server.tamper = lambda request, reply: Reply(401)
    assert ("ollama pull" if name == OLLAMA else "Set NGC_API_KEY") in planish.error("inspect", name, env=env)
    server.tamper = lambda request, reply: Reply(200, {}, b"<html>Log in</html>")
    assert name in planish.error("inspect", name, env=env)


@pytest.mark.parametrize("name", [NGC])
@pytest.mark.parametrize("key", [PERSONAL_KEY, OLD_KEY])
def test_a_key_goes_to_ngc_alone(planish, server, env, name, key):
    server.private = True
    message = planish.error("inspect", name, env=env | {"NGC_API_KEY": key + "-stale"})
    assert "refused your key" in message and "secret" not in message
    planish("inspect", name, env=env | {"NGC_API_KEY": key + "\n"})
    assert {(request.cdn, "authorization" in request.headers) for request in server.requests} == {
        (False, True),
        (True, False),
    }


@pytest.mark.parametrize("name", [NGC])
def test_which_of_a_versions_files_is_the_model(planish, server, env, name, gguf_file, tmp_path):
    server.files.clear()
    server.files |= {"a.nemo": b"1"}
    assert "files such as a.nemo" in planish.error("inspect", name, env=env)
    server.files |= {"a.gguf": b"1", "b.gguf": gguf_file.read_bytes(), "../../outside.json": b"{}"}
    assert "not a file in the model's folder" in planish.error("inspect", name, env=env)
    assert not list(tmp_path.rglob("outside.json"))
    del server.files["../../outside.json"]
    assert f"{name}:b.gguf" in planish.error("inspect", name, env=env)
    planish("inspect", f"{name}:b.gguf", env=env)
    assert not server.transfers("a.gguf")
    assert "no such file" in planish.error("inspect", f"{name}:c.gguf", env=env)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda layers: layers[1].update(size=16_000_001), "the limit is 16.0 MB"),
        (lambda layers: layers.extend(layers[2:] * 1022), "at most 1024 layers"),
        (lambda layers: layers[0].update(note=" " * 16_000_000), "longer than 16.0 MB"),
    ],
    ids=["template", "layers", "manifest"],
)
def test_too_much_from_ollama_is_not_fetched(planish, server, env, edit, cause):
    manifest = ollama_manifest(server.files)
    edit(manifest["layers"])
    server.tamper = lambda request, reply: Reply(body=json.dumps(manifest).encode())
    message = planish.error("inspect", OLLAMA, env=env)
    assert OLLAMA in message and cause in message and len(server.requests) == 1


@pytest.mark.parametrize("name", [NGC])
def test_a_list_of_files_that_goes_on_and_on(planish, server, env, name):
    page = {"modelFiles": [{"path": "a", "sizeInBytes": 1}] * 1000, "paginationInfo": {"totalPages": 99}}
    server.tamper = lambda request, reply: Reply(body=json.dumps(page).encode())
    assert f"{name} has more than 10000 files" in planish.error("inspect", name, env=env)
    assert len(server.requests) == 11


@pytest.mark.parametrize("name", [NGC])
def test_a_config_on_ngc_that_is_too_large_is_not_fetched(planish, server, env, name):
    files = [{"path": "model.safetensors", "sizeInBytes": 1}, {"path": "config.json", "sizeInBytes": 256_000_001}]
    server.tamper = lambda request, reply: Reply(body=json.dumps({"modelFiles": files}).encode())
    message = planish.error("inspect", name, env=env)
    assert f"config.json of {name}" in message and "256 MB" in message and len(server.requests) == 1


@both_stores
def test_redirects_and_tries_end(planish, server, env, name):
    for reply, cause, requests in [
        (Reply(302, {"Location": "/again"}), "redirects more than 20 times", 21),
        (Reply(503, {"Retry-After": 0}), "try again later", 5),
    ]:
        server.requests.clear()
        server.tamper = lambda request, _, reply=reply: reply
        message = planish.error("inspect", name, env=env)
        assert name in message and cause in message and len(server.requests) == requests


def test_a_pause_is_a_minute_at_most(planish, server, env):
    server.tamper = lambda request, reply: Reply(429, {"Retry-After": 86_400})
    command = [planish.binary, "inspect", OLLAMA]
    with subprocess.Popen(command, env=os.environ | env, stderr=subprocess.PIPE, text=True) as process:
        first_line = process.stderr.readline()
        process.kill()
    assert "trying again in 1 min 0 s" in first_line


@pytest.mark.parametrize(
    ("source", "most", "cause"),
    [
        (lambda n: "{{ .Prompt }}".ljust(n), 200_000, "more than 200000 bytes"),
        (lambda n: "{{ if .Prompt }}" * n + "a" + "{{ end }}" * n, 32, "more than 32 deep"),
        (lambda n: "{{ " + "(" * n + ".Prompt" + ")" * n + " }}", 32, "more than 32 deep"),
    ],
    ids=["size", "blocks", "brackets"],
)
def test_the_largest_go_template(planish, server, env, tmp_path, source, most, cause):
    command = "tokenize", OLLAMA, "--chat", "-p", "Hi"
    write_store(tmp_path / "store", server.files | {"template": source(most).encode()})
    planish(*command, env=env)
    write_store(tmp_path / "store", server.files | {"template": source(most + 1).encode()})
    message = planish.error(*command, env=env)
    assert OLLAMA in message and cause in message and "Use --raw" in message


def test_a_registry_in_the_name(planish, server, env):
    planish("inspect", f"ollama:{server.url.removeprefix('http://')}/library/tiny:latest", env=env)


def test_a_blob_outside_the_store(planish, server, env, gguf_file, tmp_path):
    def escape(manifest):
        manifest["layers"][0]["digest"] = "sha256:/../../../m.gguf"

    (tmp_path / "m.gguf").write_bytes(gguf_file.read_bytes())
    manifest = ollama_manifest(server.files)
    escape(manifest)
    server.tamper = lambda request, reply: Reply(body=json.dumps(manifest).encode())
    assert "names no blob of the store" in planish.error("inspect", OLLAMA, env=env)
    write_store(tmp_path / "store", server.files, escape)
    assert "names no blob of the store" in planish.error("inspect", OLLAMA, env=env)
    assert len(server.requests) == 1


def test_what_a_modelfile_adds(planish, server, env, tmp_path):
    def prompt(*flags, **layers):
        write_store(tmp_path / "store", server.files | {kind: text.encode() for kind, text in layers.items()})
        return planish.json("tokenize", "ollama:TINY", "--chat", "-p", "Hi", *flags, env=env)["text"]

    examples = json.dumps([{"role": "user", "content": "1"}, {"role": "assistant", "content": "{{ 2 }}"}])
    assert prompt(system="Be %} kind", messages=examples) == "[Be %} kind]<1>{{ 2 }}</s><Hi>"
    assert prompt("--system", "Mine", system="Be kind") == "[Mine]<Hi>"
    assert prompt(template="", system="Be kind") == "system: Be kind\nuser: Hi\nassistant:"
    assert prompt(params='{"temperature": 0.2, "stop": ["</s>", "User:"]}') == "<Hi>"
    warning = planish("run", OLLAMA, "-p", "Hi", "-n", 1, env=env).stderr
    assert 'not applied: stop "User:", temperature 0.2.' in warning
    planish("export", OLLAMA, "-o", tmp_path / "m.planish", env=env)
    assert planish.json("tokenize", tmp_path / "m.planish", "--chat", "-p", "Hi")["text"] == "<Hi>"

    write_store(tmp_path / "store", server.files | {"template": b"{{ if }"})
    assert "cannot read the Go template" in planish.error("run", OLLAMA, "-p", "Hi", env=env)
    planish("run", OLLAMA, "-p", "Hi", "--raw", "-n", 1, env=env)
    write_store(tmp_path / "store", server.files | {"adapter": b"GGUF"})
    assert "kind 'adapter'" in planish.error("inspect", OLLAMA, env=env)
    assert not server.requests


GO_RENDERER = """package main
import ("encoding/json"; "os"; "strings"; "text/template")
func main() {
    var job struct { Sources []string; Data map[string]any }
    json.NewDecoder(os.Stdin).Decode(&job)
    var texts []string
    for _, source := range job.Sources {
        var text strings.Builder
        if err := template.Must(template.New("").Parse(source)).Execute(&text, job.Data); err != nil { panic(err) }
        texts = append(texts, text.String())
    }
    json.NewEncoder(os.Stdout).Encode(texts)
}"""


def random_go_template(chance, depth=0):
    """For the inside of a range over the messages, where $i and $n are declared."""

    def action(words):
        return chance.choice(["{{", "{{ ", "{{- "]) + words + chance.choice(["}}", " }}", " -}}"])

    def inner():
        return random_go_template(chance, depth + 1)

    def test():
        plain = ['eq $m.Role "user" `tool`', "gt $i $n", "not $.Tools", "$.System", "eq (len (slice $.Messages $i)) 1"]
        return chance.choice(
            [*plain, f"{chance.choice(['and', 'or'])} ({chance.choice(plain)}) ({chance.choice(plain)})"]
        )

    forms = [
        lambda: chance.choice([" a\n", "\n\n  ", "{% é #}", "}} \\n"]),
        lambda: action(
            chance.choice(["$m.Content", "$i", "$n", '"\\t}}"', "$m.Role | len", "(index $.Messages 1).Role"])
        ),
        lambda: action(chance.choice(["$n = $i", "$n := 2", 'or $m.Thinking "-"'])),
        lambda: action(f"if {test()}") + action(chance.choice(["break", "continue", "$i"])) + action("end"),
        lambda: (
            action(f"if {test()}")
            + inner()
            + action(f"else if {test()}")
            + inner()
            + action("else")
            + inner()
            + action("end")
        ),
        lambda: (
            action(f"with $m.{chance.choice(['Role', 'Thinking'])}")
            + action(".")
            + inner()
            + action("else")
            + inner()
            + action("end")
        ),
        lambda: action("range $i, $m := slice $.Messages 1 3") + action(".Role") + inner() + action("end"),
    ]
    return "".join(chance.choice(forms[: 3 if depth > 2 else None])() for _ in range(3))


@pytest.mark.full
def test_templates_match_go(planish, server, env, tmp_path):
    chance = random.Random(1)
    sources = [
        "{{ $n := 0 }}{{ range $i, $m := .Messages }}" + random_go_template(chance) + "{{ end }}." for _ in range(60)
    ]
    messages = [{"role": role, "content": f"{role[0]}!"} for role in ("system", "user", "assistant", "user")]
    turns = [{"Role": each["role"], "Content": each["content"], "Thinking": ""} for each in messages]
    job = json.dumps({"Sources": sources, "Data": {"System": "s!", "Tools": [], "Messages": turns}})
    (tmp_path / "main.go").write_text(GO_RENDERER)
    expected = json.loads(
        program("go")("run", tmp_path / "main.go", input=job, env=os.environ | {"GOPROXY": "off"}).stdout
    )
    for source, text in zip(sources, expected, strict=True):
        layers = {"template": source.encode(), "messages": json.dumps(messages[:3]).encode()}
        write_store(tmp_path / "store", server.files | layers)
        assert planish.json("tokenize", OLLAMA, "--chat", "-p", "u!", env=env)["text"] == text, source


@pytest.mark.full
def test_a_model_that_ollama_made(planish, server, env, gguf_file, tmp_path):
    ollama = program("ollama")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    # The proxy is the mock, so that ollama can reach nothing else.
    own = {
        "HOME": str(tmp_path),
        "OLLAMA_HOST": f"127.0.0.1:{address[1]}",
        "OLLAMA_NO_CLOUD": "1",
        "no_proxy": "127.0.0.1",
    }
    own = (
        os.environ
        | env
        | own
        | dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], server.url)
        | {"NO_PROXY": "127.0.0.1"}
    )
    lines = [
        f"FROM {gguf_file}",
        f'TEMPLATE """{EXCHANGE}"""',
        "SYSTEM Be kind",
        "MESSAGE user 1",
        "MESSAGE assistant 2",
    ]
    (tmp_path / "Modelfile").write_text("\n".join([*lines, "PARAMETER stop </s>", "PARAMETER top_k 7", "LICENSE Free"]))
    with subprocess.Popen(["ollama", "serve"], env=own, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as daemon:
        try:
            deadline = time.monotonic() + 60
            while subprocess.run(["ollama", "list"], env=own, capture_output=True).returncode:
                assert daemon.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            ollama("create", "me/made:v1", "-f", tmp_path / "Modelfile", env=own)
        finally:
            daemon.terminate()
    server.requests.clear()
    result = planish("run", "ollama:me/made:v1", "-p", "Hi", "-n", 8, "--temperature", 0, "--json", env=env)
    expected = planish.greedy(gguf_file, "[Be kind]<1>2</s><Hi>", 8)
    assert all(json.loads(result.stdout)[key] == expected[key] for key in ("prompt_ids", "ids"))
    assert "top_k 7" in result.stderr and not server.requests
