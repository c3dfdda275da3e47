"""What `planish serve` does with clients that misbehave, leave or are too many."""

import json
import random
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serve_support import read_response, serving
from tiny_encoders import save_encoder
from tiny_models import edit_weights, save_tiny_model

PATH = "/v1/completions"
SHORT = {"prompt": "a", "max_tokens": 1}
# It would take far longer than any test waits.
ENDLESS = {"prompt": "a", "max_tokens": 400_000, "ignore_eos": True}


@pytest.fixture(scope="module")
def long_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("long"), "llama", max_position_embeddings=500_000)


@pytest.fixture(scope="module")
def server(planish, long_model):
    with serving(planish, long_model, "--batch", 2, "--queue", 3, "--client-timeout", 2) as started:
        yield started


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not valid JSON"),
        (b'{"prompt": "a"', 400, "not valid JSON"),
        (b'{"prompt": "\xff"}', 400, "not valid JSON"),
        (b'{"prompt": "\\ud800"}', 400, "not valid JSON"),
        (b'{"prompt": "a", "top_p": 1e999}', 400, "not valid JSON"),
        (b"[]", 400, "must be a JSON object"),
        (b"[" * 1_000_000, 400, "nested more than 64"),
        (json.dumps({str(key): 0 for key in range(2000)}).encode(), 400, "1024 keys"),
        (json.dumps({"prompt": ["a"] * 3, "n": 100}).encode(), 400, "at most 2"),
        (json.dumps(ENDLESS | {"logprobs": 20}).encode(), 400, "scores"),
        (b" " * 8_000_001, 413, "more than 8000000 bytes"),
    ],
    ids=range(11),
)
def test_a_bad_body_is_refused(server, body, status, cause):
    assert cause in server.refusal(PATH, body, status)["message"]


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        (PATH, {"stop": ["a"] * 65}, "64"),
        (PATH, {"stop": "a" * 1025}, "1024"),
        (PATH, {"n": 257}, "256"),
        (PATH, {"logprobs": 21}, "0 to 20"),
        (PATH, {"prompt": [1] * (2**20 + 1)}, "1048576 values"),
        (PATH, {"prompt": "a" * 8193, "n": 256}, "2097152"),
        (
            PATH,
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"const": "a" * 2**18}}}},
            "262144",
        ),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": ""}] * 16_385}, "16384"),
    ],
    ids=range(8),
)
def test_one_more_than_a_request_may_hold(server, path, fields, cause):
    assert cause in server.refusal(path, (SHORT if path == PATH else {}) | fields)["message"]


def test_bad_http_is_refused(server):
    server.refusal("/v2/completions", SHORT, 404)
    server.refusal(PATH, None, 405)
    server.refusal(PATH, SHORT, 415, headers={"Content-Encoding": "gzip"})
    server.refusal(PATH, SHORT, 431, headers={"Filler": "a" * 20_000})
    for first, status in [
        (b"\x16\x03\x01 hello\r\n\r\n", 400),
        (b"POST /v1/completions HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", 413),
        (b"POST /v1/completions HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nffffff\r\n", 413),
    ]:
        with server.connect(first) as connection:
            assert read_response(connection).status == status


def test_other_ways_to_speak_http_work(server):
    body = json.dumps(SHORT | {"stream": True}).encode()
    head = b"POST /v1/completions?a=b HTTP/1.%d\r\nContent-Length: %d\r\n%s\r\n"
    with server.connect(head % (0, len(body), b"") + body) as connection:
        assert read_response(connection).text.endswith("\n\ndata: [DONE]\n\n")
    with server.connect(head % (1, len(body), b"Expect: 100-continue\r\n")) as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body + b"HEAD /health HTTP/1.1\r\nConnection: close\r\n\r\n")
        text = connection.makefile("rb").read()
    assert text.count(b"HTTP/1.1 200 OK") == 2 and text.endswith(b"\r\n\r\n")


def test_slow_clients_are_sent_away_and_hold_up_nobody(server):
    starts = b"", b"POST /v1/comp", b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"
    silent, *slow = (server.connect(start) for start in starts)
    assert server.send(PATH, SHORT).status == 200
    assert [read_response(connection).status for connection in slow] == [408, 408]
    assert silent.recv(1) == b""


def test_a_client_that_reads_nothing_is_dropped(server):
    before = server.metrics()["abandoned_requests_total"]
    with server.begin(**ENDLESS | {"max_tokens": 90_000}, stream=True, logprobs=20, n=2):
        server.wait_for(abandoned_requests_total=before + 1)
        server.wait_until_idle()


def test_clients_that_leave_are_cancelled_and_too_many_are_refused(server):
    streaming = server.begin(**ENDLESS, stream=True)
    assert streaming.recv(12) == b"HTTP/1.1 200"
    reading = server.begin(prompt="b" * 400_000)
    server.wait_for(sequences_running=2)
    queued = server.begin(**ENDLESS)
    server.wait_for(sequences_waiting=1)
    assert server.refusal(PATH, SHORT, 429)["type"] == "rate_limit_error"
    queued.close()
    server.wait_for(sequences_waiting=0, sequences_running=2)
    streaming.close()
    server.wait_for(sequences_running=1)
    assert server.send(PATH, SHORT).status == 200  # it passes the long prompt
    reading.close()
    server.wait_until_idle()


def test_a_private_prompt_is_lent_to_nobody(server):
    secret = "the quick brown fox jumps over the lazy dog"
    with server.begin(**ENDLESS | {"prompt": secret, "cache_prompt": False, "stream": True}) as private:
        private.recv(1)
        assert server.complete(secret, max_tokens=1).usage.prompt_tokens_details.cached_tokens == 0
    server.wait_until_idle()


def test_connections_are_limited(planish, tiny_model):
    with serving(planish, tiny_model) as server:
        idle = [server.connect() for _ in range(512)]
        assert "512 connections" in server.refusal("/health", None, 503)["message"]
        for connection in idle:
            connection.close()


def test_a_key_is_needed_and_no_prompt_is_logged(planish, tiny_model):
    for flags, env in (["--api-key", "sesame"], {"PLANISH_API_KEY": "other"}), ([], {"PLANISH_API_KEY": "sesame"}):
        with serving(planish, tiny_model, *flags, env=env, key="sesame") as server:
            for given in "", "Bearer", "Bearer sesam", "Bearer sesame2", "Basic sesame", "Bearer other":
                for path, body in (PATH, SHORT), ("/metrics", None), ("/v1/models", None):
                    assert (
                        server.refusal(path, body, 401, headers={"Authorization": given})["code"] == "invalid_api_key"
                    )
            assert server.send("/health", headers={}).status == 200
            assert server.complete("my secret").usage.prompt_tokens == 9
            server.refusal(PATH, b'{"prompt": "my secret')
        assert not re.search("secret|sesame", server.log.read_text())


def test_pages_need_leave_to_call(planish, server, tiny_model):
    page = {"Origin": "http://page.test"}
    assert server.facts["url"].startswith("http://127.0.0.1:")
    for method in "POST", "OPTIONS":
        response = server.send(PATH, SHORT, page, method)
        assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (403, None)
    with serving(planish, tiny_model, "--allow-origin", "http://page.test") as allowing:
        asked = allowing.send(PATH, None, page | {"Access-Control-Request-Headers": "authorization"}, "OPTIONS")
        assert asked.getheader("Access-Control-Allow-Headers") == "authorization"
        assert allowing.send(PATH, SHORT, page).getheader("Access-Control-Allow-Origin") == "http://page.test"
        allowing.refusal(PATH, SHORT, 403, headers={"Origin": "http://page.test.other.test"})


def test_sigterm_drains(planish, long_model):
    with serving(planish, long_model, "--batch", 1) as server:
        blocking = server.begin(**ENDLESS)
        server.wait_for(sequences_running=1)
        queued, idle = server.begin(**ENDLESS | {"max_tokens": 50}), server.connect()
        server.wait_for(sequences_waiting=1)
        server.process.terminate()
        assert idle.recv(1) == b""
        with pytest.raises(ConnectionRefusedError):
            server.connect()
        blocking.close()
        assert json.loads(read_response(queued).text)["usage"]["completion_tokens"] == 50
        queued.close()
        assert server.process.wait(60) == 0


def test_ctrl_c_stops_at_once(planish, long_model):
    with serving(planish, long_model, status=130) as server, server.begin(**ENDLESS):
        server.wait_for(sequences_running=1)
        server.process.send_signal(signal.SIGINT)
        server.process.wait(60)


def test_a_text_that_fails_takes_no_other_with_it(planish, editable_model):
    def spoil(tensors):
        tensors["model.embed_tokens.weight"][7] = float("nan")
        return tensors

    edit_weights(editable_model, spoil)
    with serving(planish, editable_model) as server:
        expected = server.complete([1, 2], temperature=0).choices
        assert "NaN" in server.refusal(PATH, {"prompt": [1, 7] * 50}, 500)["message"]
        midway = server.send(PATH, {"prompt": [1], "logit_bias": {"7": 100}, "stream": True})
        assert json.loads(midway.text.split("data: ")[-1])["error"]["type"] == "server_error"
        assert server.complete([1, 2], temperature=0).choices == expected  # on pages that held NaN
        server.wait_until_idle()


def test_what_cannot_be_served_is_told_at_the_start(planish, server, tiny_model, tmp_path):
    assert "Choose another --port" in planish.error("serve", tiny_model, "--port", server.port)
    start = "serve", tiny_model, "--port", 0
    assert "Give more" in planish.error(*start, "--memory", "40KB", "--context", 200, status=2)
    assert "too long" in planish.error(*start, "--context", 9999)
    assert "empty" in planish.error(*start, "--api-key", "", status=2)
    save_encoder(tmp_path, "BertForSequenceClassification")
    assert "--task feature-extraction" in planish.error("serve", tmp_path, "--port", 0)
    with serving(planish, tiny_model, "--memory", "70KB") as small:
        assert small.facts["context"] == 128 and "holds 128 tokens" in small.log.read_text()


def mixed_request(server, seed):
    rng = random.Random(seed)
    prompt = "shared start " * rng.randrange(12) + "".join(rng.choices("abcd", k=rng.randint(1, 80)))
    body = {
        "prompt": prompt,
        "max_tokens": rng.randrange(120),
        "stream": rng.random() < 0.5,
        "n": rng.choice([1, 1, 3]),
    }
    kind = rng.randrange(20)
    if kind < 4:
        with server.begin(**body) as connection:
            if kind < 2:
                connection.recv(1)
            if kind % 2:
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
    elif kind == 4:
        server.connect(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 7000000\r\n\r\n{").close()
    elif kind == 5:
        server.refusal(PATH, b" " * 9_000_000, 413)
    elif kind == 6:
        server.refusal(PATH, json.dumps(body).encode()[: rng.randrange(30)])
    elif kind == 7:
        server.refusal(PATH, body | {"prompt": prompt * 400})
    else:
        extra = {8: {"echo": True, "logprobs": 2}, 9: {"response_format": {"type": "json_object"}}}.get(kind, {})
        response = server.send(PATH, body | extra)
        assert response.status == 200 and response.text.endswith("[DONE]\n\n" if body["stream"] else "}}}")


@pytest.mark.parametrize("count", [300, pytest.param(5000, marks=pytest.mark.full)])
def test_mixed_requests_on_a_full_cache_leak_no_page(planish, tiny_model, count):
    with serving(planish, tiny_model, "--memory", "400KB") as server, ThreadPoolExecutor(12) as pool:
        resident = []
        for fifth in range(5):
            list(pool.map(lambda seed: mixed_request(server, seed), range(fifth, count, 5)))
            metrics = server.wait_until_idle()
            resident += re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())
        print("resident kB after each fifth:", *resident)
        assert metrics["preemptions_total"] > 0 and metrics["abandoned_requests_total"] > 0
        assert metrics["kv_pages_cached"] <= metrics["kv_pages"]
        server.wait_for(connections=1)
