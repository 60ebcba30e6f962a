"""Every view's URL answers with the same page, whose script draws the view."""

import gzip
import hashlib
from functools import cache
from html import escape
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from slipstream.api.auth import guard
from slipstream.api.framework import http
from slipstream.api.framework.proxies import link
from slipstream.api.framework.routing import Routes
from slipstream.api.logs import logs
from slipstream.api.monitoring import monitor
from slipstream.common.errors import NotFoundError
from slipstream.services.context import Context
from slipstream.store.postgres.db import is_outage
from slipstream.store.postgres.events import last_event_id

routes = Routes()
HTML = "text/html"
_SECTIONS = "assets|audit|connections|pools|status|tokens|users|variables|webhooks"
_TASK = "/dags/{dag_id}/runs/{dag_run_id}/tasks/{task_id}"
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="slipstream" content="{facts}">
<title>Slipstream</title>
<link rel="icon" href="{static}/icon.svg">
<link rel="stylesheet" href="{static}/styles.css">
<script type="module" src="{static}/main.js"></script>
{preloads}
<body><noscript>Slipstream's pages need JavaScript.</noscript></body>
</html>
"""
_OUTAGE = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Slipstream</title>
<link rel="icon" href="{static}/icon.svg">
<link rel="stylesheet" href="{static}/styles.css">
<main class="empty"><h1>The database is not answering</h1><p>This page tries again by itself.</p></main>
</html>
"""
_FOLDER = Path(__file__).with_name("static")
_MEDIA = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_STYLES = "styles.css"


class File(NamedTuple):
    media_type: str
    content: bytes


class Bundle(NamedTuple):
    digest: str
    files: dict[str, File]


@cache
def _bundle() -> Bundle:
    """The UI's files, under a path that changes with their content, so browsers keep them.

    The style sheets are joined, in the order of their names.
    """
    contents = {_STYLES: b""}
    for path in sorted(_FOLDER.rglob("*")):
        if path.suffix == ".css":
            contents[_STYLES] += path.read_bytes()
        elif path.suffix in _MEDIA:
            contents[path.relative_to(_FOLDER).as_posix()] = path.read_bytes()
    digest = hashlib.sha256(b"".join(name.encode() + content for name, content in contents.items()))
    files = {name: File(_MEDIA[Path(name).suffix], content) for name, content in contents.items()}
    return Bundle(digest.hexdigest()[:12], files)


@cache
def _compressed(name: str) -> bytes:
    return gzip.compress(_bundle().files[name].content)


def _wants_page(request: web.Request) -> bool:
    return http.preferred(request, http.JSON, HTML) == HTML


@routes.get(_TASK, None, media=[HTML])
@routes.get(_TASK + r"/mapped/{map_index:\d+}", None, media=[HTML])
async def task_page(request: web.Request, context: Context, which: logs.WhichTry) -> web.Response:
    """Where `ti.log_url` points. A program is sent on to the log itself."""
    return await page(request, context) if _wants_page(request) else logs.redirect_to_log(request, which)


@routes.get("/dags", None, media=[HTML])
@routes.get("/dags/{rest:.*}", None, media=[HTML])
@routes.get(f"/{{section:{_SECTIONS}}}", None, media=[HTML])
@routes.get("/assets/{rest:.*}", None, media=[HTML])
async def page(request: web.Request, context: Context) -> web.Response:
    """It says who is logged in and where the event log stands, which saves the script two round trips."""
    bundle, headers = _bundle(), {"Content-Security-Policy": _POLICY}
    static = escape(link(request, f"/static/{bundle.digest}"))
    try:
        login = await guard.identify(request)
        last_event = login and await last_event_id(context.database.api)
    except Exception as error:
        if not is_outage(error):
            raise
        text = _OUTAGE.format(static=static)
        return web.Response(status=503, text=text, content_type=HTML, headers=headers | {"Refresh": "2"})
    facts = {
        "root": link(request, ""),
        "user": login and {"username": login.user.name, "role": login.user.role},
        "lastEvent": last_event,
    }
    scripts = (name for name in bundle.files if name.endswith(".js"))
    preloads = "\n".join(f'<link rel="modulepreload" href="{static}/{name}">' for name in scripts)
    text = _PAGE.format(facts=escape(http.dump(facts).decode()), static=static, preloads=preloads)
    return web.Response(text=text, content_type=HTML, headers=headers)


@routes.get("/", None, media=[HTML])
async def home(request: web.Request, context: Context) -> monitor.Welcome | web.Response:
    return await page(request, context) if _wants_page(request) else monitor.welcome(request)


@routes.get("/static/{digest}/{name:.+}", None)
async def static_file(request: web.Request, digest: str, name: str) -> web.Response:
    bundle = _bundle()
    if digest != bundle.digest or name not in bundle.files:
        raise NotFoundError("there is no such file; reload the page")
    file = bundle.files[name]
    headers = {"Cache-Control": "public, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if zipped := "gzip" in request.headers.get("Accept-Encoding", ""):
        headers["Content-Encoding"] = "gzip"
    body = _compressed(name) if zipped else file.content
    return web.Response(body=body, content_type=file.media_type, charset="utf-8", headers=headers)
