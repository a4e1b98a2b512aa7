"""`unmar demo`: a blind restoration from start to finish, on a public-domain photograph."""

from pathlib import Path

import numpy as np
from skimage import data, metrics

from unmar import files, pipeline
from unmar.app.batch import Outcome
from unmar.app.outputs import Outputs
from unmar.files.encoding import encode
from unmar.operators import Convolution, noise, psf


def before_and_after(path: Path, overwrite: bool) -> Outcome:
    clean = data.astronaut()
    outputs = Outputs([], None, "demo", overwrite)
    outputs.claim(path)
    files.check_writable(path, files.Picture(clean))
    image, encoding = encode(clean)
    shake = Convolution(psf.shake(41, 0.7, seed=1), clean.shape[:2])
    shaken = encoding.pixels(noise.gaussian(shake(image), 0.01))
    result = pipeline.restore(shaken)
    gap = np.full((len(clean), 8, 3), 255, np.uint8)
    outputs.write({path: files.Picture(np.hstack([shaken, gap, result.picture.pixels]))})
    before, after = (metrics.peak_signal_noise_ratio(clean, x) for x in (shaken, result.image))
    return Outcome(
        {}, f"{result} PSNR rose from {before:.1f} to {after:.1f} dB in {result.seconds:.1f} s."
    )
