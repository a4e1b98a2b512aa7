"""Time CUQIpy's default LMRF sampler. It runs in CUQIpy's environment, for `posterior.py`.

Each line of input names a problem file, and each line of output is the seconds for one draw.
"""

import sys
import time

import cuqi
import numpy as np

NAMES = {"zero": "zero", "periodic": "periodic", "reflexive": "neumann"}

for line in sys.stdin:
    given = np.load(line.strip())
    boundary, draws, side = NAMES[str(given["boundary"])], int(given["draws"]), len(given["data"])
    blur = cuqi.testproblem.Deconvolution2D(side, given["psf"], BC=boundary).model
    x = cuqi.distribution.LMRF(
        0, 1 / given["rate"], boundary, geometry=blur.domain_geometry, name="x"
    )
    y = cuqi.distribution.Gaussian(blur @ x, float(given["noise"]) ** 2, name="y")
    posterior = cuqi.distribution.JointDistribution(x, y)(y=given["data"].ravel())
    # From the data, its solver is as near its steady state as it gets without a long warm-up.
    sampler = cuqi.sampler.UGLA(posterior, initial_point=given["data"].ravel()).sample(2)
    began = time.perf_counter()
    sampler.sample(draws)
    print((time.perf_counter() - began) / draws, flush=True)
