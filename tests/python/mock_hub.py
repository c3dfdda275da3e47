"""A Hugging Face hub and its CDN on loopback, with faults on demand."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

LARGE = (".safetensors", ".gguf")


@dataclass
class Request:
    cdn: bool
    method: str
    path: str
    headers: dict


@dataclass
class Reply:
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut_at: int | None = None  # the connection closes after this much of the body
    stall: bool = False  # but not before MockHub.release is set


def error_reply(status, code, message=""):
    return Reply(status, {"X-Error-Code": code, "X-Error-Message": message})


def etag_of(name, data):
    if name.endswith(LARGE):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        hub = self.server.hub
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.server is hub.servers[1], self.command, self.path, headers)
        hub.requests.append(request)
        reply = hub.answer(request)
        reply = hub.tamper(request, reply) or reply
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(reply.body[: reply.cut_at])
            self.close_connection = reply.cut_at is not None
        if reply.stall:
            hub.release.wait()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class MockHub:
    """Serves one model, owner/tiny, which was once called tiny. A mirror neither redirects nor explains errors."""

    def __init__(self):
        self.mirror = False
        self.commits = {}
        self.refs = {}
        self.requests = []
        self.tamper = lambda request, reply: None  # may change the reply, or return another
        self.release = threading.Event()
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url, self.cdn_url = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)
        for server in self.servers:
            server.hub = self
            server.handle_error = lambda *_: None  # killed clients reset their connections
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.release.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, files, ref="main"):
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = dict(files)
        self.refs[ref] = commit
        return commit

    def transfers(self, name):
        """The requests for a file's contents."""
        found = [r for r in self.requests if r.method == "GET" and r.path.endswith("/" + name)]
        return [r for r in found if self.mirror or r.path.startswith("/content/")]

    def answer(self, request):
        reply = self.route(request)
        return Reply(404) if self.mirror and reply.status >= 400 else reply

    def route(self, request):
        if match := re.fullmatch(r"/content/(\w+)/(.+)", request.path):
            return self.content(request, match[1], unquote(match[2]))
        if match := re.fullmatch(r"/api/models/owner/tiny/revision/(.+)", request.path):
            files = self.commits.get(self.refs.get(unquote(match[1]), match[1]), {})
            return Reply(body=json.dumps({"siblings": [{"rfilename": name} for name in files]}).encode())
        if request.path.startswith("/tiny/"):
            return Reply(307, {"Location": "/owner" + request.path})
        match = re.fullmatch(r"/owner/tiny/resolve/([^/]+)/(.+)", request.path)
        if not match:
            return error_reply(401, "RepoNotFound", "Invalid username or password.")
        commit, name = self.refs.get(unquote(match[1]), match[1]), unquote(match[2])
        if commit not in self.commits:
            return error_reply(404, "RevisionNotFound")
        data = self.commits[commit].get(name)
        if data is None:
            reply = error_reply(404, "EntryNotFound")
        elif self.mirror:
            reply = self.content(request, commit, name)
            reply.headers["ETag"] = f'"{etag_of(name, data)}"'
        else:
            path = f"/content/{commit}/{quote(name)}"
            reply = Reply(307, {"Location": path, "X-Linked-ETag": f'"{etag_of(name, data)}"'}, b"Redirecting")
            if name.endswith(LARGE):
                reply.status = 302
                reply.headers |= {"Location": self.cdn_url + path, "X-Linked-Size": len(data)}
        reply.headers["X-Repo-Commit"] = commit
        return reply

    def content(self, request, commit, name):
        data = self.commits[commit][name]
        headers = {"ETag": f'"{"0" * 64}"'}  # like the real CDN's, not the file's checksum
        if match := re.fullmatch(r"bytes=(\d+)-", request.headers.get("range", "")):
            start = int(match[1])
            if start >= len(data):
                return Reply(416)
            return Reply(206, headers | {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}, data[start:])
        return Reply(200, headers, data)
