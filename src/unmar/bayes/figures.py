"""Pictures of a posterior."""

import numpy as np
from matplotlib.figure import Figure


def panels(
    shown: dict[str, np.ndarray], lower: np.ndarray, upper: np.ndarray, level: float
) -> Figure:
    """One panel for each array, the last being the mean, and one for the interval's width."""
    figure = Figure(figsize=(3.4 * (len(shown) + 1), 3.3), layout="constrained")
    *axes, last = figure.subplots(1, len(shown) + 1)
    mean, width = list(shown.values())[-1], _channels_last(upper - lower)
    for panel, (title, values) in zip(axes, shown.items(), strict=True):
        panel.set_title(title)
        if values.ndim == 1:
            panel.plot(values)
            continue
        # Data of another shape, such as a sinogram, have a scale of their own.
        reference = mean if values.shape == mean.shape else values
        scaled = (_channels_last(values) - reference.min()) / (np.ptp(reference) or 1)
        panel.imshow(scaled.clip(0, 1), cmap="gray", vmin=0, vmax=1)
        panel.set_axis_off()
    last.set_title(f"Width of the {level:.0%} interval")
    if mean.ndim == 1:
        axes[-1].fill_between(range(len(mean)), lower, upper, alpha=0.3)
        last.plot(width)
    else:
        figure.colorbar(last.imshow(np.atleast_3d(width).mean(2), cmap="magma"), shrink=0.8)
        last.set_axis_off()
    return figure


def _channels_last(image: np.ndarray) -> np.ndarray:
    return np.moveaxis(image, 0, -1) if image.ndim == 3 and image.shape[2] > 4 else image
