"""HTTP clients that do not use the home's token: other users, browsers and anonymous callers."""

import base64
import contextlib
import http.client
import itertools
import json
from http.cookies import SimpleCookie
from typing import Any, NamedTuple

from tests.support.server import PASSWORD

_numbers = itertools.count(2)


class Answer(NamedTuple):
    status: int
    body: Any
    headers: http.client.HTTPMessage

    @property
    def cookies(self):
        jar = SimpleCookie()
        for line in self.headers.get_all("Set-Cookie", []):
            jar.load(line)
        return jar


def new_address():
    """On Linux all of 127/8 is loopback, so each visitor can have an address of its own."""
    return "127.0.{}.{}".format(*(part + 1 for part in divmod(next(_numbers), 250)))


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def basic(name, password=PASSWORD, encoding="utf-8"):
    return {"Authorization": "Basic " + base64.b64encode(f"{name}:{password}".encode(encoding)).decode()}


class Visitor:
    def __init__(self, port, headers=None, address=None, prefix=""):
        self.port, self.headers, self.prefix = port, headers or {}, prefix
        self.address = address or new_address()

    def ask(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, 60, (self.address, 0))
        with contextlib.closing(connection):
            data = None if body is None else json.dumps(body)
            connection.request(method, self.prefix + path, data, self.headers | (headers or {}))
            response = connection.getresponse()
            text = response.read().decode()
        is_json = text and response.headers.get_content_type() == "application/json"
        return Answer(response.status, json.loads(text) if is_json else text, response.headers)

    def role(self):
        """The visitor's role, or None if it is not logged in."""
        answer = self.ask("GET", "/api/v2/me")
        assert answer.status in (200, 401)
        return answer.body.get("role")

    def try_password(self, name, password=PASSWORD, headers=None, path="/auth/token"):
        return self.ask("POST", path, {"username": name, "password": password}, headers)

    def log_in(self, name, password=PASSWORD):
        self.headers |= bearer(self.try_password(name, password).body["access_token"])
        return self

    def log_in_as_browser(self, name, password=PASSWORD):
        jar = self.try_password(name, password, path="/auth/login").cookies
        self.headers["Cookie"] = "; ".join(f"{key}={cookie.value}" for key, cookie in jar.items())
        return self

    def make_token(self, **fields):
        """A visitor that uses the new token, and the token's description."""
        answer = self.ask("POST", "/api/v2/tokens", {"name": "a script", **fields})
        assert answer.status == 201, answer.body
        return Visitor(self.port, bearer(answer.body["token"])), answer.body


def add_user(server, role, name=None, password=PASSWORD):
    name = name or f"{role}{next(_numbers)}"
    server.call("POST", "/users", {"username": name, "password": password, "role": role}, 201)
    return name
