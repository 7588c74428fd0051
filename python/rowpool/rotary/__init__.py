"""What `rope` and `fused_rope` take: frequencies and their scaling, positions, norms and caches."""

from torch.serialization import add_safe_globals as _add_safe_globals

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

# Pickles then name the public path, as in rowpool.nn, and torch.load accepts them.
for _public in map(globals().get, __all__):
    if isinstance(_public, type):
        _public.__module__ = __name__
        _add_safe_globals([_public])
