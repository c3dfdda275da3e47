"""Ollama's registry and NGC on loopback. Each redirects to a second server for the contents."""

import base64
import hashlib
import json
import re
from urllib.parse import parse_qs, quote, unquote, urlsplit

from mock_hub import MockHub, Reply

MANIFEST_TYPE = "application/vnd.docker.distribution.manifest.v2+json"
PERSONAL_KEY, OLD_KEY, TOKEN = "nvapi-secret", "old-secret", "exchanged-secret"


def ollama_manifest(layers):
    def describe(media_type, data):
        return {"mediaType": media_type, "digest": "sha256:" + hashlib.sha256(data).hexdigest(), "size": len(data)}

    return {
        "schemaVersion": 2,
        "config": describe("application/vnd.docker.container.image.v1+json", layers["config"]),
        "layers": [
            describe(f"application/vnd.ollama.image.{kind}", layers[kind]) for kind in layers if kind != "config"
        ],
    }


class MockStore(MockHub):
    """`files` holds the layers of ollama:tiny, or the files of ngc:org/team/tiny:1.0."""

    def __init__(self, files):
        super().__init__()
        self.files = self.commits["all"] = files
        self.private = False

    def route(self, request):
        address = urlsplit(request.path)
        if request.cdn:
            return self.content(request, "all", unquote(address.path.removeprefix("/content/")))
        if address.path.startswith("/v2/library/"):
            return self.registry(request)
        return self.ngc(request, address.path, parse_qs(address.query))

    def redirect(self, name):
        return Reply(307, {"Location": f"{self.cdn_url}/content/{quote(name)}"})

    def registry(self, request):
        if request.path == "/v2/library/tiny/manifests/latest" and request.headers["accept"] == MANIFEST_TYPE:
            return Reply(body=json.dumps(ollama_manifest(self.files)).encode())
        for name, data in self.files.items():
            if request.path == "/v2/library/tiny/blobs/sha256:" + hashlib.sha256(data).hexdigest():
                return self.redirect(name)
        return Reply(404)

    def ngc(self, request, path, query):
        credentials = request.headers.get("authorization")
        if path == "/token":
            is_known = credentials == "Basic " + base64.b64encode(f"$oauthtoken:{OLD_KEY}".encode()).decode()
            return (
                Reply(body=json.dumps({"token": TOKEN}).encode())
                if is_known and "group/ngc:org" in query["scope"]
                else Reply(401)
            )
        if credentials not in (f"Bearer {PERSONAL_KEY}", f"Bearer {TOKEN}") and (credentials or self.private):
            return Reply(401)
        place = "org/org/team/team/models" if credentials else "models/org/team"
        match = re.fullmatch(rf"/v2/{place}/tiny/versions/1\.0/files(?:/(.+))?", path)
        if not match:
            return Reply(404)
        if match[1]:
            return self.redirect(unquote(match[1]))
        files = [
            {
                "path": name,
                "sizeInBytes": len(data),
                "sha256_base64": base64.b64encode(hashlib.sha256(data).digest()).decode(),
            }
            for name, data in self.files.items()
        ]
        page = int(query.get("page-number", [0])[0])
        return Reply(body=json.dumps({"modelFiles": files[page::2], "paginationInfo": {"totalPages": 2}}).encode())
