"""The network that decides: it weighs the estimators' scores against the inspector's impression."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from unmar.networks import weights

# How many features each question has.
QUESTIONS = {"missing": 6, "jpeg": 6, "lowres": 7, "blur": 15, "noise": 5}


class Judge(nn.Module):
    """For a kind of damage, its log odds. For the noise, its level as the inspector writes it."""

    def __init__(self) -> None:
        super().__init__()
        self.direct = nn.ModuleDict({name: nn.Linear(n, 1) for name, n in QUESTIONS.items()})
        self.hidden = nn.ModuleDict(
            {
                name: nn.Sequential(nn.Linear(n, 24), nn.Tanh(), nn.Linear(24, 1))
                for name, n in QUESTIONS.items()
            }
        )

    def forward(self, question: str, features: Tensor) -> Tensor:
        answer = 3 * (self.direct[question](features) + self.hidden[question](features))[:, 0]
        if question != "noise":
            # The first feature is a quarter of the inspector's log odds, which this corrects.
            return 4 * features[:, 0] + answer
        # The first two features are rival estimates. The second can only refine the first.
        return (
            features[:, 0] + (features[:, 1] - features[:, 0]).clamp(-0.4, 0.4) * answer.sigmoid()
        )


def judge(question: str, features: Sequence[float]) -> float:
    return float(weights.shipped(Judge, "judge")(question, torch.tensor([features]).float()))
