"""vLLM's RoPE operator, under its own name. It does not import vLLM."""

from rowpool.compat._vllm import rotary_embedding

__all__ = ["rotary_embedding"]
