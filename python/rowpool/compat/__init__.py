"""Other libraries' entry points, under their own names."""

from rowpool.compat import fbgemm, flashinfer, vllm

__all__ = ["fbgemm", "flashinfer", "vllm"]
