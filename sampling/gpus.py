"""Finding out whether this machine's GPUs can do the job, before a model is loaded onto one."""

import os
import shutil
import sysconfig
from pathlib import Path

import torch

from sampling.records.errors import UsageError

# Ampere (A100, RTX 30) is the first generation with bf16 arithmetic.
_BF16_CAPABILITY = 8


def check_gpus(triton: bool) -> None:
    """Raise `UsageError` unless torch can compute in bf16 on every visible GPU.

    With `triton`, which vLLM runs on, the machine must also be able to compile C. No GPU memory is taken.
    """
    if not torch.version.cuda:
        raise UsageError(
            f"This torch ({torch.__version__}) was built without CUDA. Install a CUDA build, or set "
            "cluster.device=cpu."
        )
    try:
        torch.cuda.init()
    except RuntimeError as error:
        raise UsageError(
            f"torch cannot use the GPU: {str(error).splitlines()[0]}\nThis torch needs an NVIDIA driver for "
            f"CUDA {torch.version.cuda}, and `nvidia-smi` shows what yours supports. Update the driver, "
            "install a torch that was built for it, or set cluster.device=cpu."
        ) from error
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        if card.major < _BF16_CAPABILITY:
            raise UsageError(
                f"The {card.name} (compute capability {card.major}.{card.minor}) has no bf16, which retainrl "
                "uses on GPUs. Take an Ampere or newer card (hide this one with CUDA_VISIBLE_DEVICES), or "
                "set cluster.device=cpu."
            )
        if not _has_kernels_for(card.major):
            raise UsageError(
                f"This torch has no kernels for the {card.name} (compute capability {card.major}."
                f"{card.minor}), only for {', '.join(torch.cuda.get_arch_list())}. Install a newer build."
            )
    if triton:
        _check_c_compiler()


def _has_kernels_for(major: int) -> bool:
    """Return whether torch has kernels for this generation of GPU.

    Binary kernels (`sm_90`) run on their own generation, and PTX (`compute_90`) on later ones too.
    """
    builds = [name.rstrip("af").split("_") for name in torch.cuda.get_arch_list() if "_" in name]
    return not builds or any(
        int(version) // 10 == major or (kind == "compute" and int(version) // 10 < major)
        for kind, version in builds
    )


def _check_c_compiler() -> None:
    """Raise `UsageError` unless Triton can compile a Python extension, as it does when it starts."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    # Debian's own scheme points into /usr/local, so Triton reads the standard one.
    headers = Path(sysconfig.get_paths("posix_prefix")["include"], "Python.h")
    if not (compiler and headers.is_file()):
        missing = f"Python's headers ({headers})" if compiler else "a C compiler"
        raise UsageError(
            f"vLLM runs on Triton, which needs {missing}. Install gcc and Python's headers (on Debian or "
            "Ubuntu: apt-get install gcc python3-dev), or set rollout.engine=transformers."
        )
