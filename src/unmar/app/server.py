"""`unmar serve`: the page on loopback, with its files in one temporary folder."""

import signal
import socket
import tempfile
import webbrowser
from contextlib import closing, suppress
from pathlib import Path

from unmar import inputs
from unmar.extras import require
from unmar.priors import load_prior

_USUAL_PORTS = range(7860, 7960)


def serve(port: int | None, prior: str, device: str, browser: bool) -> None:
    uvicorn, *_ = (require(name, "serve") for name in ("uvicorn", "starlette", "pydantic"))
    from unmar.app.page.routes import HOSTS, Site
    from unmar.app.page.worker import Worker

    inputs.device(device)
    with (
        _listening(HOSTS[0], port) as listener,
        tempfile.TemporaryDirectory(prefix="unmar-") as folder,
        closing(Worker(load_prior(prior), device)) as worker,
        closing(Site(Path(folder), worker, lambda: server.should_exit)) as site,
    ):
        quiet = {"log_level": "warning", "lifespan": "off", "ws": "none", "proxy_headers": False}
        server = uvicorn.Server(uvicorn.Config(site.application(), **quiet))
        # Being told to stop, or losing the terminal, cleans up as Ctrl-C does.
        for name in {"SIGINT", "SIGTERM", "SIGHUP"} & set(dir(signal)):
            signal.signal(getattr(signal, name), server.handle_exit)
        address = "http://{}:{}/".format(*listener.getsockname())
        print(f"Open {address} and press Ctrl-C here to stop.", flush=True)
        if browser:
            webbrowser.open(address)
        server.run([listener])


def _listening(host: str, port: int | None) -> socket.socket:
    for usual in () if port else _USUAL_PORTS:
        with suppress(OSError):
            return socket.create_server((host, usual))
    return socket.create_server((host, port or 0))
