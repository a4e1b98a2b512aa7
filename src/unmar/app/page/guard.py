"""Keeping other sites away from the page, and the page away from other sites."""

from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Pictures must not outlive the server in the browser's cache.
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class SameOriginMiddleware:
    """Another site may link to the page, and can ask for nothing else."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        own = f"http://{headers.get('host')}"
        is_own = headers.get("origin", own) == own and (
            headers.get("sec-fetch-site", "none") in ("same-origin", "none")
        )
        is_allowed = is_own or (scope.get("method"), scope["path"]) == ("GET", "/")
        answer = self.app if is_allowed else PlainTextResponse("Only unmar's page may ask.", 403)
        await answer(scope, receive, send_with_headers)
