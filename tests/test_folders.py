"""Batches: resuming, sharing an operator, and clusters."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster
from helpers import blurred, compressed, hook, photo, psnr, read, recorded, records, resized, run
from PIL import Image

import unmar
from unmar import files, pipeline, progress
from unmar.operators import Convolution
from unmar.solvers import lucy

NAMES = [f"{number}.png" for number in range(6)]


@pytest.fixture(autouse=True)
def inputs(here):
    (here / "in").mkdir()
    for number, name in enumerate(NAMES):
        Image.fromarray(compressed(photo(side=64 + 16 * number), quality=15)).save(f"in/{name}")


@pytest.fixture
def calls(monkeypatch):
    made, restore = [], pipeline.restore
    monkeypatch.setattr(pipeline, "restore", lambda *a, **k: made.append(1) or restore(*a, **k))
    return made


def test_finished_work_is_skipped_until_its_settings_change(calls):
    first = records("restore in -o out")
    assert records("restore in -o out") == first
    assert len(calls) == 6
    Path("out/1.png").unlink()
    assert run("restore in -o out").stdout.count("Already done") == 5
    assert run("restore in -o out --seed 1").stdout.count("Replaced") == 6
    assert len(calls) == 13
    Image.fromarray(photo(side=40)).save("in/0.png")
    done = run("restore in -o out --seed 1")
    assert done.stdout.count("Already done") == 5
    assert "is the result of another picture" in done.stderr


def test_a_result_that_was_edited_or_is_another_inputs_is_kept(here):
    run("restore in/0.png in/1.png -o out")
    (here / "out/0.png").write_bytes(edited := (here / "out/0.png").read_bytes() + b"retouched")
    assert "was changed" in run("restore in/0.png -o out").stderr
    assert (here / "out/0.png").read_bytes() == edited
    Image.fromarray(photo(side=20)).save("1.png")
    assert "is the result of" in run("restore 1.png -o out").stderr


def test_results_in_the_input_folder_do_not_become_inputs(here):
    Image.fromarray(photo(side=40)).save("a.jpg")
    for _ in range(2):
        assert [r["output"] for r in records("restore . -o . --draws 1")] == ["a.png"]


def test_a_full_disk_stops_the_run_and_the_same_command_finishes(monkeypatch, calls):
    def filling(file, picture):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    np.save("a.npy", photo(side=20))
    run("restore a.npy in/0.png -o out --seed 1")
    with monkeypatch.context() as patch:
        full = replace(files.format_of(Path("a.png")), write=filling)
        patch.setitem(files.writing._FORMATS, ".png", full)
        patch.setattr("unmar.app.threads._MOST_LANES", 1)
        done = run("restore a.npy in -o out")
    assert (done.exit_code, done.stderr.count("No space")) == (1, 1)
    # The one input that was read ahead may have been begun.
    assert len(calls) in (4, 5)
    assert run("restore a.npy in -o out").stdout.count("Already done") == 1
    assert sorted(os.listdir("out")) == [".unmar", *NAMES, "a.npy"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_same_command_finishes_after_an_interruption(how):
    command = [sys.executable, "-m", "unmar", "restore", "in", "-o", "out", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        first = json.loads(process.stdout.readline())
        process.send_signal(how)
        assert b"Traceback" not in process.stderr.read()
    Path("out", f".{'a' * 32}.partial").touch()
    os.utime(Path("out", f".{'a' * 32}.partial"), (0, 0))
    assert records("restore in -o out")[0] == first
    assert sorted(os.listdir("out")) == [".unmar", *NAMES]
    for name in NAMES:
        np.testing.assert_array_equal(read(f"out/{name}"), unmar.restore(f"in/{name}").image)


@pytest.mark.parametrize(
    ("damage", "gain"),
    [
        (lambda x: recorded(blurred(x, hook()), 0.01), 3),
        (lambda x: compressed(x, quality=12), 1),
        (lambda x: resized(resized(x, 80), 192), 0.5),
    ],
)
def test_an_operator_found_in_one_image_restores_another(damage, gain):
    clean = photo("coffee")
    Image.fromarray(damage(photo())).save("a.png")
    Image.fromarray(damage(clean)).save("b.png")
    (first,) = records("restore a.png --save-operator found.npz")
    (second,) = records("restore b.png --operator found.npz")
    assert second["parameters"] == first["parameters"] != {}
    assert psnr(read(second["output"]), clean) > psnr(read("b.png"), clean) + gain
    again = unmar.restore("b.png", operator=unmar.restore("a.png"))
    np.testing.assert_array_equal(again.image, read(second["output"]))
    assert "not an operator" in run("restore b.png --operator a.png").stderr


@pytest.fixture
def two_cores():
    cores = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(cores)


def test_small_images_are_restored_side_by_side_and_large_ones_on_every_core(
    monkeypatch, two_cores
):
    together, cores, restore = threading.Barrier(2, timeout=60), {}, pipeline.restore

    def watched(picture, **options):
        cores[side := len(picture.pixels)] = torch.get_num_threads()
        if side in (64, 80):
            together.wait()
        return restore(picture, **options)

    monkeypatch.setattr(pipeline, "restore", watched)
    monkeypatch.setattr("unmar.app.threads._SMALL", 3 * 100**2)
    found = records("restore in -o out")
    assert cores == {64: 1, 80: 1, 96: 1, 112: 2, 128: 2, 144: 2}
    assert torch.get_num_threads() == 2
    assert [Path(record["output"]).name for record in found] == NAMES
    for record in found:
        alone = restore(record["input"]).image
        np.testing.assert_allclose(read(record["output"]), alone, atol=2)


def assert_like_one_process(found):
    assert [Path(record["output"]).name for record in found] == NAMES
    for record in found:
        np.testing.assert_array_equal(read(record["output"]), unmar.restore(record["input"]).image)


def test_a_local_cluster_gives_the_same_results(here):
    (here / "bad.png").write_text("no")
    bad, *found = records("restore bad.png in -o out --workers 2")
    assert "error" in bad
    assert_like_one_process(found)


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_ctrl_c_stops_a_local_cluster_quietly():
    command = [sys.executable, "-m", "unmar", "restore", "in", "--workers", "1", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **pipes) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.stderr.read().strip() in (b"", b"Aborted!")


def test_nothing_is_lost_when_a_worker_is_killed():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        processes, killed = client.run(os.getpid), []

        def kill_a_busy_worker():
            while not (busy := [worker for worker, tasks in client.processing().items() if tasks]):
                time.sleep(0.01)
            os.kill(processes[busy[0]], signal.SIGKILL)
            killed.append(busy[0])

        killer = threading.Thread(target=kill_a_busy_worker, daemon=True)
        killer.start()
        found = records(f"restore in -o out --scheduler {cluster.scheduler_address}")
        assert killed[0] not in client.nthreads()
    assert_like_one_process(found)


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install '.[cluster]'" in run("restore in --workers 2").stderr


def test_a_deconvolution_stops_within_one_iteration():
    stop, image = threading.Event(), torch.rand(1, 1, 16, 16)
    estimates = lucy.iterations(Convolution(hook(), (16, 16)), image, image)
    with progress.stoppable(stop):
        next(estimates), next(estimates)
        stop.set()
        with pytest.raises(progress.Stopped):
            next(estimates)
