"""What `rope` and `fused_rope` take: frequencies and their scaling, positions, norms and caches."""

from rowpool import _public
from rowpool.rotary._arguments import HeadNorm, PagedCache, Ragged, section_axes
from rowpool.rotary._config import from_config
from rowpool.rotary._frequencies import Frequencies, frequencies
from rowpool.rotary._scaling import DynamicNtk, Linear, Llama3, LongRope, Ntk, Scaling, Yarn

__all__ = [
    "DynamicNtk",
    "Frequencies",
    "HeadNorm",
    "Linear",
    "Llama3",
    "LongRope",
    "Ntk",
    "PagedCache",
    "Ragged",
    "Scaling",
    "Yarn",
    "frequencies",
    "from_config",
    "section_axes",
]

_public.publish(globals(), values=True)
