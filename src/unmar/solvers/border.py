"""The freedom that an unknown boundary leaves, as a correction to a circulant inverse."""

from math import prod

import torch
from torch import Tensor
from torch.fft import fft, ifft, irfft, irfft2, rfft, rfft2

from unmar.operators.base import Shape


class Border:
    """About H^-1 - (T' T + P)^-1 on Fourier coefficients, where T and P are circular convolutions.

    H is T' T + P without the terms that tie the circle together: the outputs of T in a band of
    rows and a band of columns, which were not seen, and the differences across the two seams.
    One band with its seam is the same all along itself, so Woodbury's identity gives its
    correction exactly, with one small matrix for each frequency along it. The two corrections are
    added, as in an additive Schwarz method. That overstates H^-1 by at most a factor of two.

    Args:
        transfer: The real FFT of T.
        prior: The real FFT of P.
        seam: The weight that P gives to squared differences across the seams, and H does not.
        grid: The shape of the circle.
        seen: The shape of the first corner of the grid, whose outputs were seen.
        like: A real tensor of the type and on the device to work with.
    """

    def __init__(
        self, transfer: Tensor, prior: Tensor, seam: float, grid: Shape, seen: Shape, like: Tensor
    ) -> None:
        def placed(values: Tensor) -> Tensor:
            return values.resolve_conj().to(like.device, like.dtype.to_complex())

        total, self._grid, self._seen = transfer.abs().square() + prior, grid, seen
        waves = torch.arange(grid[0])[:, None], torch.arange(transfer.shape[1])
        steps = [
            seam**0.5 * (1 - torch.exp(-2j * torch.pi * wave.double() / n))
            for wave, n in zip(waves, grid, strict=True)
        ]
        gains = [transfer / total, *(step / total / prod(grid) ** 0.5 for step in steps)]
        self._backs = [placed(gain.conj()) for gain in gains]
        # A real FFT leaves out the mirror image of all but its first and perhaps last column.
        gains[2][:, 1 : (grid[1] + 1) // 2] *= 2
        self._gains, self._roots, self._inverses = list(map(placed, gains)), [], []
        for axis, step in enumerate(steps):
            spectra = prior, -transfer * step.conj(), total - step.abs().square()
            kernels = (irfft2(spectrum / total, grid).movedim(axis, 0) for spectrum in spectra)
            root = _inverse_root(seen[axis], *kernels)
            self._roots.append(placed(root))
            self._inverses.append(placed(root @ root.mH))

    def __call__(self, u: Tensor) -> Tensor:
        blurred, down, across = (torch.view_as_complex(u.contiguous()) * g for g in self._gains)
        image = irfft2(blurred, self._grid, norm="ortho")
        seams = (
            irfft(down.sum(-2), self._grid[1], norm="forward"),
            ifft(across.sum(-1), norm="forward").real,
        )
        bands = (
            torch.cat([view[..., start:, :], seam[..., None, :]], -2)
            for view, start, seam in zip((image, image.mT), self._seen, seams, strict=True)
        )
        return self._spread(self._inverses, *bands)

    def draw(self, first: Tensor, second: Tensor) -> Tensor:
        """Coefficients with the correction as their covariance, from two images of white noise."""
        rows, columns = (start - 1 for start in self._seen)
        return self._spread(self._roots, first[..., rows:, :], second.mT[..., columns:, :])

    def _spread(self, matrices: list[Tensor], *bands: Tensor) -> Tensor:
        """Multiply each band, whose last line is its seam, by its matrices, and go back to x."""
        image, seams = bands[0].new_zeros(*bands[0].shape[:-2], *self._grid), []
        for matrix, band, view, start in zip(
            matrices, bands, (image, image.mT), self._seen, strict=True
        ):
            lines = irfft(torch.einsum("fij,...jf->...if", matrix, rfft(band)), band.shape[-1])
            view[..., start:, :] += lines[..., :-1, :]
            seams.append(lines[..., -1, :])
        total = rfft2(image, norm="ortho").mul_(self._backs[0])
        total.addcmul_(rfft(seams[0])[..., None, :], self._backs[1])
        return torch.view_as_real(total.addcmul_(fft(seams[1])[..., None], self._backs[2]))


def _inverse_root(start: int, band: Tensor, cross: Tensor, seam: Tensor) -> Tensor:
    """For each frequency along the rows, G such that G G' inverts the Schur complement.

    That is given as three kernels: among the rows from `start` on, from the seam at row 0 to
    those rows, and from the seam to itself.
    """
    rows = torch.arange(start, len(band))
    identity = torch.eye(len(rows) + 1, dtype=torch.complex128)
    blocks = identity.repeat(band.shape[1] // 2 + 1, 1, 1)
    blocks[:, :-1, :-1] = rfft(band).T[:, rows[:, None] - rows]
    blocks[:, :-1, -1] = rfft(cross).T[:, rows]
    blocks[:, -1, :-1] = blocks[:, :-1, -1].conj().resolve_conj()
    blocks[:, -1, -1] = rfft(seam[0])
    lower = torch.linalg.cholesky(blocks + 1e-10 * identity)
    return torch.linalg.solve_triangular(lower.mH, identity.expand_as(lower), upper=True)
