"""The entry point of the command."""

import atexit
import gc

from unmar.app.cli import app


def main() -> None:
    # Importing PyTorch makes so many objects that searching them for cycles, on the way in and on
    # the way out, would take a quarter of a small job's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    app(prog_name="unmar")


if __name__ == "__main__":
    main()
