"""Other libraries' entry points, under their own names."""

from rowpool.compat import fbgemm

__all__ = ["fbgemm"]
