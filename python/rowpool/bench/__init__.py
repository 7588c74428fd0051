"""`python -m rowpool bench`: checked timings, beside the installed peers and a memory limit."""

from rowpool.bench.command import add_arguments, run

__all__ = ["add_arguments", "run"]
