"""One model of cameras, files and old prints, from which every network learns.

Images are batches (count, 3, height, width) on [0, 1], on the training device. A grey image has
three equal channels. Only outlines (kernels, strokes, lettering) are drawn on the processor.
"""

from training.simulator.camera import Mix, Shots, shoot
from training.simulator.dice import Dice, log_uniform
from training.simulator.scenes import Scenes, split

__all__ = ["Dice", "Mix", "Scenes", "Shots", "log_uniform", "shoot", "split"]
