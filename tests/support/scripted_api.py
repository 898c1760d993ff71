"""An API server in memory, behind the real client. A test scripts the answers that matter to it.

It stores objects by path, and knows only what the fast tests need. What Kubernetes really does is
tested in tests/cluster.
"""

import copy
import io
import itertools
import json
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import urllib3

from podsluice.kube import paths
from podsluice.kube.client import Api
from podsluice.model.durations import format_time
from podsluice.model.marks import DEFAULT_GATE, DEFAULT_HASH_ANNOTATION, GATED_LABEL

_COLLECTIONS = ("pods", "nodes", "namespaces", "configmaps", "mutatingwebhookconfigurations")


class Request(NamedTuple):
    at: float
    verb: str
    """The method, or WATCH."""
    path: str
    params: dict
    body: Any


def reply(body, code=200, headers=None):
    text = body if isinstance(body, bytes) else json.dumps(body).encode()
    return urllib3.HTTPResponse(io.BytesIO(text), headers, code, preload_content=False)


def refuse(code, message="refused", retry_after=None):
    headers = {"Retry-After": str(retry_after)} if retry_after else None
    return lambda serve: reply({"message": message}, code, headers)


def no_answer(serve):
    raise ConnectionResetError("connection reset")


def answer_lost(serve):
    """The write is stored, and the caller never hears of it."""
    serve()
    no_answer(serve)


def as_usual(serve):
    return serve()


def stream(*steps):
    """A watch's answer. A step is an event, bytes, an error to raise or a function to call."""

    def chunks(size, decode_content=None):
        for step in steps:
            if isinstance(step, Exception):
                raise step
            if callable(step):
                step()
            else:
                yield step if isinstance(step, bytes) else json.dumps(step).encode() + b"\n"

    def answer(serve):
        response = urllib3.HTTPResponse(io.BytesIO(), status=200, preload_content=False)
        response.stream = chunks
        return response

    return answer


class ScriptedApi(Api):
    def __init__(self, clock):
        super().__init__("memory://api", self)
        self.clock, self.objects, self.requests, self.version = clock, {}, [], 0
        self._scripts = {}

    def script(self, verb, path, *answers, forever=False):
        """Answers for the next such requests, in order. After them the store answers again."""
        self._scripts[verb, path] = itertools.cycle(answers) if forever else iter(answers)

    def times(self, verb, path):
        return [round(r.at, 3) for r in self.requests if (r.verb, r.path) == (verb, path)]

    def store(self, path, body):
        self.version += 1
        metadata = {"name": path.rpartition("/")[2], **body.get("metadata", {})}
        self.objects[path] = body | {"metadata": metadata | {"resourceVersion": str(self.version)}}
        return self.objects[path]

    def add_gated_pod(self, name):
        """Returns its path. Each pod is younger than the last."""
        metadata = {
            "namespace": "shop",
            "uid": f"{name}-{self.version}",
            "creationTimestamp": format_time(self.clock.now() - 60 + self.version),
            "labels": {GATED_LABEL: "true"},
            "annotations": {DEFAULT_HASH_ANNOTATION: "hash"},
        }
        spec = {"containers": [{"image": "app:1"}], "schedulingGates": [{"name": DEFAULT_GATE}]}
        self.store(paths.pod("shop", name), {"metadata": metadata, "spec": spec})
        return paths.pod("shop", name)

    def is_gated(self, path):
        return {"name": DEFAULT_GATE} in self.objects[path]["spec"]["schedulingGates"]

    def urlopen(self, method, url, body, **options):
        parts = urlsplit(url)
        params = dict(parse_qsl(parts.query))
        verb = "WATCH" if "watch" in params else method
        request = Request(self.clock.elapsed, verb, parts.path, params, json.loads(body or "null"))
        self.requests.append(request)
        answer = next(self._scripts.get((verb, parts.path), iter(())), as_usual)
        return answer(lambda: self._serve(request))

    def _serve(self, request):
        _, verb, path, _, body = request
        assert verb != "WATCH", "a watch's answer must be scripted"
        if verb == "POST":
            path = f"{path}/{body['metadata']['name']}"
            if path in self.objects:
                return reply({"message": "already exists"}, 409)
            return reply(self.store(path, body), 201)
        if (kind := path.rpartition("/")[2]) in _COLLECTIONS:
            items = [item for at, item in self.objects.items() if at.split("/")[-2] == kind]
            return reply({"metadata": {"resourceVersion": str(self.version)}, "items": items})
        if (stored := self.objects.get(path)) is None:
            return reply({"message": "not found"}, 404)
        if verb in ("GET", "DELETE"):
            return reply(stored if verb == "GET" else self.objects.pop(path))
        for pinned, code in (("uid", 422), ("resourceVersion", 409)):
            if body.get("metadata", {}).get(pinned) not in (None, stored["metadata"].get(pinned)):
                return reply({"message": f"another {pinned}"}, code)
        return reply(self.store(path, body if verb == "PUT" else _patched(stored, body)))


def _patched(stored, patch):
    result = copy.deepcopy(stored)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = _patched(result.get(key, {}), value)
        elif key == "schedulingGates":
            deleted = [gate["name"] for gate in value if gate["$patch"] == "delete"]
            result[key] = [gate for gate in result[key] if gate["name"] not in deleted]
        else:
            result[key] = value
    return result
