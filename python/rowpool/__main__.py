"""The command line: `python -m rowpool`."""

import argparse
import sys
from collections.abc import Sequence

from rowpool import _info, bench


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m rowpool")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show what was built and which devices were found")
    bench.add_arguments(commands.add_parser("bench", help="measure speed beside installed peers"))
    args = parser.parse_args(argv)
    if args.command == "bench":
        return bench.run(args)
    print(_info.describe())
    return 0


if __name__ == "__main__":
    sys.exit(main())
