"""What was built, and what it finds on this machine."""

import torch

from rowpool import _ops
from rowpool._gpu import GPU_TYPE, has_gpu


def describe() -> str:
    lines = [f"Rowpool {_ops.version()}, under PyTorch {torch.__version__}"]
    for gpu in (False, True):
        name, targets, num_devices = _ops.backend_info(gpu)
        if not (name or gpu):
            lines.append("cpu: not built")
            continue
        if not name:
            lines.append("gpu: not built. This build is CPU-only.")
            lines.append("  to add it, install with nvcc on PATH, and without ROWPOOL_GPU=none")
            continue
        lines.append(f"{name}: built for {targets.replace(',', ', ')}")
        if "compute_" in targets:
            lines.append("  compute_ is PTX, which the driver compiles for newer GPUs")
        if not gpu:
            lines.append(f"  uses {_ops.device_name(gpu, 0)} on {torch.get_num_threads()} threads")
        elif num_devices == 0:
            lines.append("  no device found")
        else:
            lines.extend(f"  device {i}: {_ops.device_name(gpu, i)}" for i in range(num_devices))
            if not has_gpu():
                lines.append(f"  this PyTorch has no {GPU_TYPE} device: install one that has")
    return "\n".join(lines)
