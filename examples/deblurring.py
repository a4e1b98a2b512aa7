"""Hierarchical deblurring: the image, the noise level and the prior's rate are all unknown."""

from unmar.bayes import LMRF, Gamma, GaussianNoise, Problem
from unmar.testproblems import deconvolution_2d

case = deconvolution_2d(size=128)
vague = Gamma(1, 1e-4)
problem = Problem(case.operator, case.data, LMRF(vague, "periodic"), GaussianNoise(vague))
posterior = problem.sample(draws=1000, warmup=200)
truth = case.truth

print(posterior)
print(f"The true noise precision is {case.noise**-2:.4g}.")
posterior.plot(case.data, truth).savefig("deblurring.png")
