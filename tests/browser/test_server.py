"""Whom the server answers, and how it stops."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from helpers import photo
from PIL import Image

import unmar
from unmar import progress
from unmar.app.page.session import Session
from unmar.app.page.settings import Settings
from unmar.app.page.worker import Worker
from unmar.priors import load_prior

SESSION = f"/sessions/{uuid.UUID(int=1)}"


def ask(address, method, path, body=None, **headers):
    connection = HTTPConnection(urlsplit(address).netloc)
    connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
    return connection.getresponse()


@pytest.fixture
def picture(here):
    Image.fromarray(photo(side=48)).save("a.jpg", quality=15)
    return (here / "a.jpg").read_bytes()


def test_only_the_page_and_its_tab_are_answered(address, picture):
    item = f"/items/{json.load(ask(address, 'POST', f'{SESSION}/items?name=../a.jpg', picture))}"
    assert ask(address, "GET", SESSION + item, Origin=address[:-1]).status == 200
    assert ask(address, "GET", f"/sessions/{uuid.UUID(int=2)}{item}").status == 404
    assert ask(address, "GET", "/", Host="rebound.invalid").status == 400
    for foreign in {"Origin": "http://other.invalid"}, {"Sec_Fetch_Site": "same-site"}:
        assert ask(address, "POST", f"{SESSION}/items", picture, **foreign).status == 403
        assert ask(address, "GET", SESSION + item, **foreign).status == 403
    linked = ask(address, "GET", "/", Sec_Fetch_Site="cross-site")
    assert "frame-ancestors 'none'" in linked.headers["Content-Security-Policy"]
    for path in f"{SESSION}{item}/shown/..%2Finput.jpg", "/static/../server.py":
        assert ask(address, "GET", path).status == 404
    for settings in '{"scale": 99}', '{"prior": "other"}', "[":
        assert ask(address, "PUT", f"{SESSION}{item}/job", settings).status == 422
    assert ask(address, "POST", f"{SESSION}/items", b"", Content_Length="200000001").status == 413


def test_a_job_stops_inside_a_network(here, picture, monkeypatch):
    prior, entered, left = load_prior("builtin"), threading.Event(), []
    (item := Session(here).add("a.jpg", "a", ".jpg")).file.write_bytes(picture)
    forward = unmar.networks.unet.UNet.forward

    def stopping(*arguments, **options):
        item.stop()
        entered.set()
        left.append(forward(*arguments, **options))

    monkeypatch.setattr(unmar.networks.unet.UNet, "forward", stopping)
    with closing(Worker(prior, "cpu")) as worker:
        worker.start(item, Settings())
        assert entered.wait(90)
    assert (left, item.version, item.error) == ([], None, None)


def test_a_listener_inside_does_not_hide_a_stop():
    stop, done = threading.Event(), []

    def work():
        with progress.stoppable(stop), progress.listening(lambda task, share: None):
            for step in progress.track(range(3), "counting"):
                done.append(step)
                stop.set()

    with pytest.raises(progress.Stopped):
        work()
    assert (done, list(progress.track(range(2), "counting"))) == ([0], [0, 1])


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_the_command_stops_quietly_and_leaves_nothing_behind(here, picture):
    (here / "temporary").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "unmar", "serve", "--no-browser", "--port", str(port)]
    environment = os.environ | {"TMPDIR": str(here / "temporary")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as server:
        try:
            address = server.stdout.readline().split()[1]
            assert address == f"http://127.0.0.1:{port}/"
            events = ask(address, "GET", f"{SESSION}/events")
            assert ask(address, "POST", f"{SESSION}/items", picture).status == events.status == 200
        finally:
            server.send_signal(signal.SIGTERM)
        assert (server.communicate(), server.returncode) == (("", ""), 0)
    assert not [path for path in (here / "temporary").rglob("*") if path.is_file()]
