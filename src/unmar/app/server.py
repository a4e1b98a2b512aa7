"""`unmar serve`: a Gradio page on loopback, whose files live in one temporary folder."""

import html
import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from unmar import files, inputs, pipeline, progress, views
from unmar.app.products import Products, companion
from unmar.app.request import Request
from unmar.damage import KINDS
from unmar.errors import InputError
from unmar.extras import require
from unmar.priors import Prior, load_prior

MOST_MEGABYTES, MOST_PIXELS = 200, 60_000_000
_PREVIEW, _BRUSH_SIDE, _KEPT_SECONDS = (2048, 2048), (1024, 1024), 3600
_HOSTS = ["127.0.0.1", "localhost"]


def serve(port: int | None, prior: str, device: str, browser: bool) -> None:
    inputs.device(device)
    loaded = load_prior(prior)
    # Being told to stop, or losing the terminal, then cleans up as Ctrl-C does.
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        signal.signal(getattr(signal, name), signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="unmar-") as folder:
        os.environ.update(GRADIO_TEMP_DIR=folder, GRADIO_ANALYTICS_ENABLED="False")
        os.environ.pop("GRADIO_ALLOWED_PATHS", None)
        gradio = require("gradio", "serve")
        from starlette.middleware import Middleware
        from starlette.middleware.trustedhost import TrustedHostMiddleware

        page = _page(gradio, _Actions(gradio, Path(folder), loaded, device))
        _, address, _ = page.launch(
            server_name=_HOSTS[0],
            server_port=port,
            share=False,
            inbrowser=browser,
            quiet=True,
            prevent_thread_lock=True,
            max_file_size=f"{MOST_MEGABYTES}mb",
            theme=gradio.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            footer_links=[],
            ssr_mode=False,
            mcp_server=False,
            enable_monitoring=False,
            # Another site's name, pointed at this computer, gets no answer.
            app_kwargs={"middleware": [Middleware(TrustedHostMiddleware, allowed_hosts=_HOSTS)]},
        )
        print(f"Open {address} and press Ctrl-C here to stop.", flush=True)
        page.block_thread()


def _page(gradio: Any, actions: "_Actions") -> Any:
    tidying = _KEPT_SECONDS // 6, _KEPT_SECONDS
    with gradio.Blocks(title="unmar", analytics_enabled=False, delete_cache=tidying) as page:
        gradio.Markdown(
            "# unmar\nDrop a damaged image. It stays on this computer. "
            "Restored detail is inferred, not recorded."
        )
        with gradio.Row():
            with gradio.Column(scale=1, min_width=300):
                upload = gradio.File(label="Image", height=140, elem_id="upload")
                damage = gradio.CheckboxGroup(
                    [*KINDS, "none"], label="Damage", info="Leave these blank to have it found."
                )
                scale = gradio.Radio([1, 2, 3, 4], value=1, label="Enlarge")
                again = gradio.Button("Restore again", variant="primary")
                downloads = gradio.File(label="Download at full depth", elem_id="downloads")
            with gradio.Column(scale=2, min_width=300):
                verdict = gradio.Textbox(label="Verdict", interactive=False, elem_id="verdict")
                pair = gradio.ImageSlider(
                    label="Before and after", format="png", interactive=False, elem_id="pair"
                )
        with gradio.Accordion("Paint over what is missing, then restore again", open=False):
            editor = gradio.ImageEditor(
                show_label=False,
                sources=(),
                transforms=(),
                layers=False,
                format="png",
                height=520,
                brush=gradio.Brush(colors=["#ff00ff"], color_mode="fixed"),
                elem_id="editor",
            )
        shown = [verdict, pair, downloads]
        private = {"api_visibility": "private", "concurrency_id": "restoring"}
        upload.upload(actions.preview, upload, [editor, *shown], **private).success(
            actions.restore, [upload, damage, scale], shown, show_progress_on=verdict, **private
        )
        again.click(
            actions.repaint,
            [upload, damage, scale, editor],
            shown,
            show_progress_on=verdict,
            **private,
        )
    return page


@dataclass(frozen=True)
class _Actions:
    gradio: Any
    folder: Path
    prior: Prior
    device: str

    def preview(self, path: str) -> tuple[Any, ...]:
        with self._explaining():
            picture = views.shown(files.read(path).pixels)
        picture.thumbnail(_BRUSH_SIDE)
        return picture, "", None, None

    def restore(self, path: str | None, damage: list[str], scale: int) -> tuple[Any, ...]:
        return self.repaint(path, damage, scale, None)

    def repaint(
        self, path: str | None, damage: list[str], scale: int, painted: dict[str, Any] | None
    ) -> tuple[Any, ...]:
        bar = self.gradio.Progress()
        with self._explaining(), progress.listening(lambda task, share: bar(share, task)):
            if path is None:
                raise InputError("drop an image first")
            picture, name = files.read(path), Path(Path(path).name)
            if scale**2 * sum(prod(p.pixels.shape[:2]) for p in picture.pages) > MOST_PIXELS:
                raise InputError(f"past {MOST_PIXELS // 10**6} megapixels, use unmar restore")
            mask = _painted_mask(painted, picture.pixels.shape[:2])
            request = Request(
                damage="+".join(damage) or None, scale=scale, prior=self.prior.name, report=True
            )
            options: dict[str, Any] = {"mask": mask, "prior": self.prior, "device": self.device}
            result = pipeline.restore(picture, **request.options | options)
        suffix = files.lossless_suffix(name, result.picture)
        output = Path(tempfile.mkdtemp(dir=self.folder)) / f"{files.stem_of(name)}.restored{suffix}"
        strokes = dict([] if mask is None else [companion(output, "mask", mask)])
        request = replace(request, mask=next((Path(path.name) for path in strokes), None))
        products = Products.of(result, request, name, output)
        products.contents.update(strokes)
        products.write()
        after = views.shown(result.picture.pixels, picture.pixels)
        after.thumbnail(_PREVIEW)
        before = views.shown(picture.pixels).resize(after.size)
        return str(result), (before, after), list(map(str, products.contents))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Gradio shows an error's message as HTML, and it may quote the file."""
        try:
            yield
        except InputError as error:
            raise self.gradio.Error(html.escape(str(error)), print_exception=False) from None


def _painted_mask(painted: dict[str, Any] | None, shape: tuple[int, ...]) -> np.ndarray | None:
    layers = [layer[..., 3] > 0 for layer in (painted or {}).get("layers", ())]
    if not np.any(layers):
        return None
    strokes = Image.fromarray(np.any(layers, axis=0))
    return np.asarray(strokes.resize((shape[1], shape[0]), Image.Resampling.NEAREST))
