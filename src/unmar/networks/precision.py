"""The precision in which networks run."""

import torch


def mixed_precision(device: torch.device) -> torch.autocast:
    """16-bit layers on CUDA. Many processors are slower with them, so they keep float32.

    Gradients would underflow in float16, so they use bfloat16 where the card has it.
    """
    if device.type == "cuda" and torch.is_grad_enabled():
        usable = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast("cuda", torch.bfloat16 if usable else torch.float16, usable)
    return torch.autocast("cuda", torch.float16, device.type == "cuda")
