"""The page's addresses.

Each tab makes up a random name for its session, so nobody else can ask for its pictures.
"""

import asyncio
import json
import mimetypes
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict
from pathlib import Path

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    Response,
    StreamingResponse,
)
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from unmar import files
from unmar.app import batch
from unmar.app.page import exports, worker
from unmar.app.page.guard import SameOriginMiddleware
from unmar.app.page.session import Item, Session
from unmar.app.page.settings import Settings
from unmar.app.viewing import templates, wording

HOSTS = ["127.0.0.1", "localhost"]
MOST_BYTES = 200 * 10**6
# How long a closed tab's pictures are kept, and how often an open one hears of changes.
_KEPT_SECONDS, _BEAT_SECONDS = 3600, 0.1
# The registry of Windows may call scripts plain text, which browsers refuse to run.
mimetypes.add_type("text/javascript", ".js")


class Site:
    """`is_closing` tells the streams of events to end, so that the server can."""

    def __init__(self, folder: Path, work: worker.Worker, is_closing: Callable[[], bool]) -> None:
        self._folder, self._worker, self._is_closing = folder, work, is_closing
        self._sessions: dict[uuid.UUID, Session] = {}

    def application(self) -> Starlette:
        in_session = [
            Route("/events", self._events),
            Route("/items", self._upload, methods=["POST"]),
            Route("/items/{item}", self._details),
            Route("/items/{item}", self._remove, methods=["DELETE"]),
            Route("/items/{item}/job", self._start, methods=["PUT"]),
            Route("/items/{item}/job", self._stop, methods=["DELETE"]),
            Route("/items/{item}/shown/{name}", self._shown),
            Route("/downloads", self._export, methods=["POST"]),
            Route("/downloads/{download:uuid}/{name}", self._download),
        ]
        return Starlette(
            routes=[
                Route("/", self._page),
                Mount("/static", StaticFiles(packages=[("unmar.app", "static")])),
                Mount("/sessions/{session:uuid}", routes=in_session),
            ],
            middleware=[
                # Another site's name, pointed at this computer, gets no answer.
                Middleware(TrustedHostMiddleware, allowed_hosts=HOSTS),
                Middleware(SameOriginMiddleware),
            ],
            exception_handlers=dict.fromkeys((ValidationError, *batch.FAULTS), _refusal),
            max_body_size=MOST_BYTES,
        )

    def close(self) -> None:
        for session in self._sessions.values():
            session.stop()

    async def _page(self, request: Request) -> Response:
        self._forget_old_sessions()
        return HTMLResponse(templates.render("page.html", kinds=wording.KINDS, most=MOST_BYTES))

    async def _events(self, request: Request) -> Response:
        """The state of every item whenever it changes. Leaving the page stops its work."""
        session = self._session(request)

        async def changes() -> AsyncIterator[str]:
            session.listeners, last = session.listeners + 1, None
            try:
                while not self._is_closing():
                    state = json.dumps([item.state() for item in session.items.values()])
                    if state != last:
                        yield f"retry: 1000\ndata: {(last := state)}\n\n"
                    await asyncio.sleep(_BEAT_SECONDS)
            finally:
                session.listeners, session.left = session.listeners - 1, time.monotonic()
                session.stop()

        return StreamingResponse(changes(), media_type="text/event-stream")

    async def _upload(self, request: Request) -> Response:
        """The body is the file. Its name is only shown, and never becomes a path on disk."""
        session = self._session(request)
        name = Path(re.sub(r"[/\\\0]", "_", request.query_params.get("name") or "picture"))
        suffix = files.suffix_of(name) if files.suffix_of(name).lower() in files.SUFFIXES else ""
        item = session.add(name.name, files.stem_of(name), suffix)
        try:
            with item.file.open("wb") as file:
                async for chunk in request.stream():
                    file.write(chunk)
        except ClientDisconnect:
            session.remove(item)
            return Response(status_code=400)
        except BaseException:
            session.remove(item)
            raise
        await run_in_threadpool(worker.read, item)
        if item.frames and session.listeners and item.folder.name in session.items:
            self._worker.start(item, Settings())
        return JSONResponse(item.folder.name)

    async def _details(self, request: Request) -> Response:
        """What changes only with a new result."""
        item = self._item(request)
        version, result = item.version, None
        if version:
            findings = templates.render(
                "findings.html",
                findings=version.findings,
                address=f"{request.url.path}/shown/{{}}".format,
            )
            result = {
                "settings": version.settings.model_dump(),
                "madeWith": version.settings.words(),
                "isBlurUncertain": version.findings.is_blur_uncertain,
                "softPart": version.findings.soft_part,
                "findings": findings,
                **version.offers,
            }
        frames = [asdict(frame) for frame in (version or item).frames]
        return JSONResponse({"frames": frames, "asked": item.asked.model_dump(), "result": result})

    async def _remove(self, request: Request) -> Response:
        self._session(request).remove(self._item(request))
        return Response(status_code=204)

    async def _start(self, request: Request) -> Response:
        self._worker.start(self._item(request), Settings.model_validate_json(await request.body()))
        return Response(status_code=204)

    async def _stop(self, request: Request) -> Response:
        self._item(request).stop()
        return Response(status_code=204)

    async def _shown(self, request: Request) -> Response:
        return FileResponse(_named(self._item(request).shown, request.path_params["name"]))

    async def _export(self, request: Request) -> Response:
        """Prepare a download, so that a failure is shown in the page and not saved as a file."""
        export = exports.Export.model_validate_json(await request.body())
        items = [self._item(request, name) for name in export.strengths]
        target = self._session(request).folder / str(uuid.uuid4())
        try:
            name = await run_in_threadpool(exports.write, export, items, target)
        except BaseException:
            target.unlink(missing_ok=True)
            raise
        return JSONResponse({"download": target.name, "name": name})

    async def _download(self, request: Request) -> Response:
        path = _named(self._session(request).folder, str(request.path_params["download"]))
        return FileResponse(
            path,
            media_type="application/octet-stream",
            filename=request.path_params["name"],
            background=BackgroundTask(path.unlink),
        )

    def _session(self, request: Request) -> Session:
        if (name := request.path_params["session"]) not in self._sessions:
            self._sessions[name] = Session(Path(tempfile.mkdtemp(dir=self._folder)))
        return self._sessions[name]

    def _item(self, request: Request, name: str | None = None) -> Item:
        if item := self._session(request).items.get(name or request.path_params.get("item", "")):
            return item
        raise HTTPException(404, "That picture is no longer here.")

    def _forget_old_sessions(self) -> None:
        for name, session in list(self._sessions.items()):
            if not session.listeners and time.monotonic() - session.left > _KEPT_SECONDS:
                shutil.rmtree(self._sessions.pop(name).folder, ignore_errors=True)


def _named(folder: Path, name: str) -> Path:
    """A file that the folder lists, whatever the name may hold."""
    if path := next((path for path in folder.iterdir() if path.name == name), None):
        return path
    raise HTTPException(404, "That file is no longer here.")


def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, ValidationError):
        return PlainTextResponse("The page sent settings that unmar cannot use. Reload it.", 422)
    return PlainTextResponse(worker.explained(error), 400)
