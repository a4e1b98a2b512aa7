"""The entry point of the command."""

import atexit
import gc

from unmar.app.cli import app


def main() -> None:
    # Importing PyTorch makes so many objects that searching them for cycles, on the way in and on
    # the way out, would take a quarter of a small job's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # glibc hands freed memory back to the system, and faulting it in again can cost more than the
    # FFT that fills it. Freeing one large block, which is never touched, makes it keep the rest.
    bytes(31 * 2**20)
    app(prog_name="unmar")


if __name__ == "__main__":
    main()
