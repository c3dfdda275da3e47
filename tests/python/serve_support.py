"""Starts servers on loopback, and reads their metrics."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import time

import openai
from prometheus_client.parser import text_string_to_metric_families


class Server:
    def __init__(self, process, log, key):
        self.process, self.log, self.key = process, log, key
        self.facts = json.loads(process.stdout.readline() or "null")
        assert self.facts, log.read_text()
        self.port, self.model = self.facts["port"], self.facts["model"]
        self.client = openai.OpenAI(base_url=self.facts["url"] + "/v1", api_key=key or "none", max_retries=0)

    def complete(self, prompt, **fields):
        return self.client.completions.create(model=self.model, prompt=prompt, **fields)

    def chat(self, messages, **fields):
        messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        return self.client.chat.completions.create(model=self.model, messages=messages, **fields)

    def send(self, path, body=None, headers=None, method=None):
        """The response, with its body as `text`."""
        text = body if body is None or isinstance(body, bytes) else json.dumps(body)
        authorized = {"Authorization": f"Bearer {self.key}"} if self.key and headers is None else headers or {}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)) as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, text, authorized)
            response = connection.getresponse()
            response.text = response.read().decode()
        return response

    def refusal(self, path, body, status=400, **options):
        response = self.send(path, body, **options)
        assert response.status == status, response.text
        error = json.loads(response.text)["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error

    def connect(self, first=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        connection.sendall(first)
        return connection

    def begin(self, **body):
        """A request for a completion, whose answer nobody reads yet."""
        text = json.dumps(body).encode()
        return self.connect(b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(text), text))

    def metrics(self):
        families = text_string_to_metric_families(self.send("/metrics").text)
        samples = (sample for family in families for sample in family.samples if not sample.labels)
        return {sample.name.removeprefix("planish_"): sample.value for sample in samples}

    def wait_for(self, **expected):
        for _ in range(6000):
            metrics = self.metrics()
            if all(metrics[name] == value for name, value in expected.items()):
                return metrics
            time.sleep(0.01)
        raise AssertionError(f"{metrics} never came to {expected}")

    def wait_until_idle(self):
        return self.wait_for(sequences_running=0, sequences_waiting=0, kv_pages_active=0)


def read_response(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.text = response.read().decode()
    return response


@contextlib.contextmanager
def serving(planish, model, *flags, env=None, key=None, status=0):
    log = planish.scratch / f"server-{time.monotonic_ns()}.log"
    command = [planish.binary, "serve", str(model), "--port", "0", "--json", *map(str, flags)]
    with log.open("w") as errors:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=os.environ | (env or {}))
    try:
        server = Server(process, log, key)
        yield server
        server.client.close()
        process.terminate()
        assert process.wait(120) == status or status is None, log.read_text()
    finally:
        process.kill()
        process.communicate()
