import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from helpers import photo, psnr, read
from PIL import Image

ROOT = Path(__file__).parents[1]
# The wheel must be what is imported, and it must need neither an extra nor the network.
PROGRAM = """
import sys
extras = "diffusers", "distributed", "huggingface_hub", "starlette", "uvicorn", "xarray"
sys.modules.update(dict.fromkeys(extras))
def offline(event, arguments):
    assert event != "socket.connect"
sys.addaudithook(offline)
from unmar.app import cli
assert "unpacked" in cli.__file__
cli.app()
"""


def test_xarray_is_an_extra_and_importing_allocates_no_tensor():
    program = """
import sys, torch
sys.modules["xarray"] = torch.empty = None
import unmar.bayes, unmar.pipeline
unmar.bayes.Posterior.to_arviz(None)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install '.[arviz]'" in done.stderr


def test_the_wheel_restores_and_reports_by_itself(here):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(here), versions=["standard"])
    zipfile.ZipFile(wheel).extractall("unpacked")
    assert (here / "unpacked/unmar/py.typed").exists()
    for folder in "unmar/app/static", "unmar/app/templates":
        assert set(os.listdir(here / "unpacked" / folder)) == set(os.listdir(ROOT / "src" / folder))
    Image.fromarray(clean := photo(side=96)).save("a.jpg", quality=15)

    def unmar(*words):
        environment = os.environ | {"PYTHONPATH": "unpacked"}
        command = [sys.executable, "-c", PROGRAM, *words]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert unmar("restore", "a.jpg", "--report").returncode == 0
    assert psnr(read("a.restored.png"), clean) > psnr(read("a.jpg"), clean) + 1
    assert "pip install '.[serve]'" in unmar("serve").stderr
