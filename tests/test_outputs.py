"""What may be replaced, what a folder means, and who can read the results."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import photo, records, run
from PIL import Image

from unmar import files
from unmar.app import ledger
from unmar.app.request import Request
from unmar.networks import weights

pytestmark = pytest.mark.usefixtures("here")
CLEAN = photo(side=24)


def shoot(path, turns=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.rot90(CLEAN, turns)).save(path)


def restore(line):
    return run(f"restore {line} --as none")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def assert_kept(line, folder, cause):
    before, done = contents(folder), restore(line)
    assert done.exit_code != 0
    assert cause in done.stderr
    assert contents(folder) == before


def test_another_picture_of_the_same_name_never_replaces_a_result():
    shoot("2023/IMG_0001.png")
    shoot("2024/IMG_0001.png", 1)
    restore("2023 -o clean")
    Path("2023").rename("old")
    assert_kept("2024 -o clean", "clean", "is the result of another picture")
    assert "Replaced" in restore("old -o clean --seed 1").stdout
    shoot("old/IMG_0001.png", 2)  # The card is used again.
    assert_kept("old -o clean", "clean", "is the result of another picture")
    shutil.rmtree("clean/.unmar")
    assert_kept("2024 -o clean", "clean", "exists")
    assert restore("2024 -o clean --overwrite").exit_code == 0


@pytest.mark.parametrize("second", ["b.png -o out", "b.png -o out/b.png"])
def test_a_result_that_was_given_its_name_is_kept_too(second):
    shoot("a.png")
    shoot("b.png", 1)
    restore("a.png -o out/b.png")
    assert_kept(second, "out", "is the result of another picture, which was named a.png")


@pytest.mark.parametrize("renames", range(1, 6))
def test_after_ctrl_c_an_edit_is_kept_and_the_rest_is_finished(monkeypatch, renames):
    shoot("a.png")
    restore("a.png -o out --draws 1 --noise 0.1")
    rename, count = Path.replace, iter(range(1, 99))

    def interrupted(old, new):
        rename(old, new)
        if next(count) == renames:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupted)
        assert restore("a.png -o out --draws 1 --noise 0.2").exit_code != 0
    shutil.copytree("out", "edited")
    assert restore("a.png -o out --draws 1 --noise 0.2").exit_code == 0
    Path("edited/a.png").write_bytes(Path("edited/a.png").read_bytes() + b"retouched")
    assert_kept("a.png -o edited --draws 1 --noise 0.2", "edited", "was changed")


def test_an_edited_index_is_kept():
    shoot("in/a.png")
    shoot("in/b.png", 1)
    for _ in range(2):
        assert restore("in -o out --report").exit_code == 0
    with open("out/unmar-index.html", "a") as index:
        index.write("<p>My notes")
    assert_kept("in -o out --report", "out", "was changed")


def test_a_redone_result_leaves_nothing_that_describes_the_old_one():
    shoot("in/a.png")
    shoot("in/b.png", 1)
    restore("in -o out --report --uncertainty --draws 1")
    Path("out/b.html").write_text("My notes")
    shoot("in/a.png", 2)
    said = restore("in -o out --overwrite").stderr
    assert set(contents("out")) == {"a.png", "b.png", "b.html"}
    assert "removed the earlier result's a.draw1.png, a.html" in said
    assert "kept b.html" in said


def test_a_result_in_another_format_or_a_file_in_use_is_not_removed():
    shoot("a.png")
    restore("a.png -o out --uncertainty")
    run("restore a.png -o out --psf out/a.std.tif --method tikhonov")
    restore("a.png -o out --format tif")
    assert set(contents("out")) == {"a.png", "a.std.tif", "a.tif"}
    for name in "a.jpg", "a.webp":
        assert f"Wrote out/{name}" in restore(f"a.png -o out/{name}").stdout


def version_1_note(source, result, finished=True):
    """As release 0.4.0 wrote it."""
    picture, content = (hashlib.sha256(Path(p).read_bytes()).hexdigest() for p in (source, result))
    note = {"source": f"../{source}", "fingerprint": "", "files": {Path(result).name: None}}
    note |= {"written": {}, "record": {}, "words": "", "format": 1}
    if finished:
        record = {"format": 1, "damage": [], "probability": 1.0, "noise": 0.0}
        note |= {"fingerprint": picture + 64 * "0", "files": {Path(result).name: content}}
        note |= {"written": {"output": Path(result).name}, "record": record, "words": "no damage"}
    return json.dumps(note)


@pytest.mark.parametrize(("target", "name"), [("out", "a.json"), ("out/a.png", "a.png.json")])
def test_a_note_of_version_1_still_proves_whose_result_it_is(target, name):
    shoot("a.png")
    shoot("other/a.png", 1)
    shoot("out/a.png", 2)
    (note := Path("out/.unmar", name)).parent.mkdir()
    note.write_text(version_1_note("a.png", "out/a.png", finished=False))
    assert_kept(f"a.png -o {target}", "out", "exists")
    note.write_text(version_1_note("a.png", "out/a.png"))
    assert (ledger.read(note).words, ledger.read(note).record["noise"]) == ("no damage", 0)
    assert_kept(f"other/a.png -o {target}", "out", "another picture")
    assert "Replaced" in restore(f"a.png -o {target}").stdout


@pytest.mark.parametrize(
    "key", ["format", "made", "fingerprint", "written", "record", "words", "summary"]
)
def test_a_damaged_note_loses_nothing(key):
    shoot("a.png")
    restore("a.png -o out")
    note, before = Path("out/.unmar/a.json"), contents("out")
    sound = json.loads(note.read_text())
    for value in None, 7, "x", [], [1], {}, {"output": 1}, {"output": "../a.png"}:
        note.write_text(json.dumps(sound | {key: value}))
        restore("a.png -o out")
        assert contents("out") == before


def test_results_may_lie_on_another_drive(monkeypatch):
    def across_drives(path, start=None):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    shoot("c/a.png")
    shoot("d/b.png")
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", across_drives)
        codes = [restore(f"c d --report {target}").exit_code for target in ("", "-o e")]
    assert codes == [0, 0]


def test_a_folder_says_what_it_leaves_out():
    taken = ["in/face.mask.png", "in/jaw.upper.png"]
    left = ["in/.hidden.png", "in/old.restored.png", "in/old.restored.mask.png", "in/trip/a.png"]
    for name in taken + left:
        shoot(name)
    Path("in/notes.txt").touch()
    done = restore("in -o out --json")
    assert [json.loads(line)["input"] for line in done.stdout.splitlines()] == taken
    for name in *left[:3], "in/notes.txt", "in/trip: subfolders are read only with --recursive":
        assert name in done.stderr


def test_what_lies_beside_a_result_is_not_an_input():
    shoot("a.png")
    restore("a.png -o out --uncertainty")
    assert [record["input"] for record in records("identify out")] == ["out/a.png"]


def test_a_tree_is_mirrored_and_its_results_are_not_restored_again():
    names = ["a.png", "trip/a.png", "trip/day 2/a.png"]
    for turns, name in enumerate(names):
        shoot(f"in/{name}", turns)
    for _ in range(2):
        found = records("restore in -o in/out --recursive --as none --report")
        assert [record["output"] for record in found] == [f"in/out/{name}" for name in names]
    assert 'href="./trip/day%202/a.html"' in Path("in/out/unmar-index.html").read_text()


def test_the_scale_may_be_a_fraction():
    assert Request(scale=1.5).command("a.png") == "unmar restore --scale 1.5 a.png"
    assert Request(scale=2.0).command("a.png") == "unmar restore --scale 2 a.png"
    assert Request(scale=1.5).options["scale"] == 1.5


def test_a_report_holds_no_absolute_path(here):
    shoot("alice/a.png")
    shoot("alice/b.png", 1)
    np.save("alice/psf.npy", np.ones((1, 1)))
    shutil.copy(weights.SHIPPED / "prior.safetensors", "alice")
    options = f"--psf {here}/alice/psf.npy --prior {here}/alice/prior.safetensors"
    assert run(f"restore {here}/alice -o {here}/out --report {options}").exit_code == 0
    pages = list(Path("out").glob("*.html"))
    assert len(pages) == 3
    for path in pages:
        assert "alice" not in path.read_text()


@pytest.fixture
def umask():
    old = os.umask(0o022)
    yield
    os.umask(old)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.usefixtures("umask")
class TestPermissions:
    @staticmethod
    def modes(folder):
        return {path.stat().st_mode & 0o777 for path in Path(folder).rglob("*") if path.is_file()}

    @pytest.mark.parametrize(
        ("given", "expected"), [(0o600, 0o600), (0o640, 0o640), (0o444, 0o644), (0o777, 0o644)]
    )
    def test_no_file_is_more_readable_than_the_input(self, given, expected):
        for name in "in/a.png", "in/b.png":
            shoot(name)
            os.chmod(name, given)
        restore("in -o out --report --uncertainty")
        restore("in/a.png -o out/c.png --save-operator out/c.npz")
        files.write("out/d.tif", files.read("in/a.png"))
        assert self.modes("out") == {expected}

    def test_a_result_that_was_made_private_stays_so(self):
        shoot("a.png")
        restore("a.png -o out")
        os.chmod("out/a.png", 0o600)
        restore("a.png -o out --seed 1")
        assert os.stat("out/a.png").st_mode & 0o777 == 0o600

    def test_one_group_does_not_get_the_rights_of_another(self):
        shoot("a.png")
        others = {*os.getgroups(), *[1] * (os.geteuid() == 0)} - {os.stat("a.png").st_gid}
        if not others:
            pytest.skip("needs a second group")
        os.chown("a.png", -1, others.pop())
        os.chmod("a.png", 0o640)
        restore("a.png -o out")
        assert self.modes("out") == {0o600}
