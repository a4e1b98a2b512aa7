"""The precision in which networks run."""

import torch


def mixed_precision(device: torch.device, also_cpu: bool = False) -> torch.autocast:
    """16-bit layers on CUDA and, with `also_cpu`, on processors that have bfloat16 arithmetic.

    Other processors would emulate it slowly. Gradients would underflow in float16, so on CUDA
    they use bfloat16 where the card has it.
    """
    if device.type != "cuda":
        usable = also_cpu and torch.cpu.get_capabilities().get("avx512_bf16", False)
        return torch.autocast("cpu", torch.bfloat16, usable)
    if torch.is_grad_enabled():
        usable = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast("cuda", torch.bfloat16 if usable else torch.float16, usable)
    return torch.autocast("cuda", torch.float16)
