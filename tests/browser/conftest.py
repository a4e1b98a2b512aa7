import os
import re
import shutil
import socket
import threading
from contextlib import closing
from pathlib import Path

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from unmar.app.page.routes import Site
from unmar.app.page.worker import Worker
from unmar.priors import load_prior

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        program = shutil.which("chromium") or driver.chromium.executable_path
        if not (Path(program).exists() or os.environ.get("UNMAR_NEEDS_BROWSER")):
            pytest.skip("needs chromium on the path, or `playwright install chromium`")
        with closing(driver.chromium.launch(executable_path=program)) as launched:
            yield launched


@pytest.fixture
def new_page(browser, here):
    """Pages that may reach only loopback and files. Trying more, or a script's error, fails."""
    contexts, faults = [], []

    def opened(**device):
        contexts.append(
            browser.new_context(**{"viewport": {"width": 1280, "height": 800}} | device)
        )
        elsewhere = re.compile(r"^(?!http://127\.0\.0\.1:|file:|data:|blob:)")
        contexts[-1].route(elsewhere, lambda way: (faults.append(way.request.url), way.abort()))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def phone(new_page):
    screen = {"viewport": {"width": 390, "height": 720}, "device_scale_factor": 2}
    return new_page(**screen, has_touch=True, is_mobile=True)


@pytest.fixture
def address(tmp_path_factory):
    """The page, served from this process so that a test can watch its work."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        closing(Worker(load_prior("builtin"), "cpu")) as worker,
        closing(Site(tmp_path_factory.mktemp("site"), worker, lambda: server.should_exit)) as site,
    ):
        server = uvicorn.Server(uvicorn.Config(site.application(), log_config=None, lifespan="off"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        server.should_exit = True
        thread.join()
