"""The console's files. They hold no data, so they need no key: the page calls the admin API with one."""

import hashlib
from pathlib import Path

from aiohttp import web

STATIC = Path(__file__).parent / "static"

# Not from `mimetypes`, which follows the machine's settings: a browser refuses a module of the wrong type.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # Trusted Types with no policy makes the browser refuse innerHTML and its kin, so names can only ever be text.
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


class Console:
    def __init__(self) -> None:
        """Everything is read now, so no request reaches the file system."""
        self._files: dict[str, tuple[bytes, str, str]] = {}
        for path in STATIC.rglob("*"):
            if path.suffix in _TYPES:
                body = path.read_bytes()
                etag = f'"{hashlib.sha256(body).hexdigest()[:24]}"'
                self._files[path.relative_to(STATIC).as_posix()] = body, _TYPES[path.suffix], etag
        self._files[""] = self._files.pop("index.html")

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/console", self._serve), web.get("/console/{name:(?s:.*)}", self._serve)]

    async def _serve(self, request: web.Request) -> web.Response:
        if request.path == "/console/":
            # The page's addresses are all relative to /console, so that it works under a proxy's path prefix too.
            return web.Response(status=308, headers={"location": "../console"})
        if not (found := self._files.get(request.match_info.get("name", ""))):
            return web.Response(status=404, text="The console has no such file.", headers=_HEADERS)
        body, content_type, etag = found
        headers = _HEADERS | {"etag": etag}
        if etag in request.headers.get("if-none-match", ""):
            return web.Response(status=304, headers=headers)
        return web.Response(body=body, headers=headers, content_type=content_type, charset="utf-8")
