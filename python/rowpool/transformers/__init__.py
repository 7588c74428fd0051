"""Puts Rowpool's embedding and RoPE into a Hugging Face model."""

from rowpool.transformers._patch import patch

__all__ = ["patch"]
