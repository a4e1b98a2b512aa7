"""Reading dropped files, and restoring them one at a time in a thread of their own."""

import logging
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any

from torch.nn.modules.module import register_module_forward_pre_hook

from unmar import content, files, pipeline, progress
from unmar.app import batch
from unmar.app.page import exports
from unmar.app.page.session import Item, Job, Preview, Version
from unmar.app.page.settings import Settings
from unmar.app.viewing import frames
from unmar.app.viewing.findings import Findings
from unmar.app.viewing.gallery import Gallery
from unmar.blind.regions import REGION, busiest
from unmar.errors import InputError
from unmar.files.encoding import check_pixels, encode
from unmar.priors import Prior
from unmar.result import Result

MOST_PIXELS = 60_000_000
# A result of more pixels than this gets a preview first.
_SLOW_PIXELS = 2_000_000
# Each message is a cause and, after a semicolon, advice that suits the command line.
_ADVICE = {
    "found no missing": "Paint over them, or untick that repair.",
    "found no JPEG": "Untick that repair.",
    "found no sign": "Untick that repair, or choose a larger size.",
    "the result would": "Choose a smaller size, or use the unmar command.",
}


class Worker:
    def __init__(self, prior: Prior, device: str) -> None:
        self._prior, self._device = prior, device
        self._thread, self._lock = ThreadPoolExecutor(1, "restoring"), Lock()
        # Steps of progress can be many seconds apart, and a network's layers are not.
        self._hook = register_module_forward_pre_hook(lambda *_: progress.checkpoint())

    def start(self, item: Item, settings: Settings) -> None:
        """This takes the place of any other work on the item. Asking twice does it once."""
        with self._lock:
            if item.job and item.job.settings == settings:
                return
            item.stop()
            item.asked, item.error = settings, None
            if not (item.version and item.version.settings == settings):
                item.job = Job(settings)
                self._thread.submit(self._run, item, item.job)

    def close(self) -> None:
        """Wait for jobs that have been told to stop."""
        self._thread.shutdown(cancel_futures=True)
        self._hook.remove()

    def _run(self, item: Item, job: Job) -> None:
        version = error = None
        try:
            with progress.stoppable(job.stop):
                progress.checkpoint()
                version = self._restored(item, job)
        except progress.Stopped:
            return
        except Exception as fault:
            if job.stop.is_set():  # Its folder may have gone.
                return
            error = explained(fault)
        with self._lock:
            if item.job is job:
                item.version, item.error, item.job = version or item.version, error, None
        item.tidy()

    def _restored(self, item: Item, job: Job) -> Version:
        job.task = "Looking for damage"
        picture, settings = files.read(item.file), job.settings
        size = settings.scale**2 * _pixel_count(picture)
        if size > MOST_PIXELS:
            raise InputError(
                f"the result would pass the limit of {MOST_PIXELS // 10**6} megapixels"
            )
        request = settings.request(picture, self._prior.name)
        options: dict[str, Any] = request.options | {
            "mask": settings.mask(picture),
            "prior": self._prior,
            "device": self._device,
        }
        if size > _SLOW_PIXELS and item.content == "photo" and settings.region is None:
            job.task = "Making a preview"
            with suppress(InputError):  # A part may lack what the whole has.
                job.preview = _preview(item, picture.pages[0], options)
            job.task = "Looking for damage"

        def report(task: str, share: float) -> None:
            is_counting = task in ("pages", "channels", "restoring tiles")
            job.task, job.share = "Restoring" if is_counting else task[0].upper() + task[1:], share

        with progress.listening(report):
            result = pipeline.restore(picture, **options)
        progress.checkpoint()
        job.task, job.share, gallery = "Finishing", 1, Gallery()
        shown, findings = frames.of_result(result, gallery), Findings.of(result, gallery)
        thumbnail = frames.thumbnail(result.picture, result.content, gallery)
        progress.checkpoint()
        item.show(gallery)
        version = Version(
            Path(tempfile.mkdtemp(prefix="version", dir=item.folder)),
            settings,
            request,
            shown,
            findings,
            list(gallery.files),
            thumbnail,
            exports.offers(item, result, settings),
        )
        version.keep(_without_intervals(result))
        if not settings.only:
            stated = result.diagnosis.stated.difference(item.found)
            item.found = [kind for kind in result.damage if kind not in stated]
        return version


def read(item: Item) -> None:
    """Make a dropped file ready to be looked at, or note why it cannot be."""
    try:
        picture, gallery = files.read(item.file), Gallery()
        for page in picture.pages:
            check_pixels(page.pixels, most_channels=files.MOST_PAGES)
        if _pixel_count(picture) > MOST_PIXELS:
            raise InputError(f"the page takes pictures of up to {MOST_PIXELS // 10**6} megapixels")
        item.content = content.of(picture)
        shown = frames.of_picture(picture, item.content, gallery)
        thumbnail = frames.thumbnail(picture, item.content, gallery)
        item.show(gallery)
        item.frames, item.thumbnail = shown, thumbnail
    except Exception as fault:
        item.error = f"This file could not be opened. {explained(fault)}"


def explained(fault: Exception) -> str:
    """A failure as sentences for the page. One that nobody foresaw also goes to the terminal."""
    if not isinstance(fault, batch.FAULTS):
        logging.getLogger("unmar").error("unmar: this is a fault in unmar", exc_info=fault)
        return "unmar met a fault of its own. The terminal that started it has the details."
    cause = (getattr(fault, "strerror", None) or batch.reason(fault)).partition("; ")[0]
    advice = [advice for start, advice in _ADVICE.items() if cause.startswith(start)]
    return " ".join([f"{cause[0].upper()}{cause[1:]}.", *advice])


def _pixel_count(picture: files.Picture) -> int:
    return sum(prod(page.pixels.shape[:2]) for page in picture.pages)


def _preview(item: Item, page: files.Picture, options: dict[str, Any]) -> Preview:
    """The busiest part, restored by itself. Its window keeps the phase of a JPEG's blocks."""
    window = busiest(encode(page.pixels)[0], REGION // options["scale"])
    layout = replace(page.metadata.tiff, mask=None)
    part = files.Picture(page.pixels[window], replace(page.metadata, tiff=layout, content="photo"))
    mask = None if options["mask"] is None else options["mask"][window]
    changes: dict[str, Any] = {"mask": mask, "uncertainty": False}
    result = pipeline.restore(part, **options | changes)
    name = frames.of_part(result.picture.pixels, page, gallery := Gallery())
    item.show(gallery)
    return Preview(name, frames.shares(window, page))


def _without_intervals(result: Result) -> Result:
    """They are large, and the viewer has its map by now. A FITS file records its own."""

    def bare(page: Result) -> Result:
        picture = page.picture
        if page.content == "photo":
            picture = picture.with_metadata(lambda one: replace(one.metadata, std=None))
        return replace(page, lower=None, upper=None, std=None, picture=picture)

    return replace(bare(result), pages=tuple(map(bare, result.pages)))
