"""The command line: `python -m rowpool`."""

import argparse
import sys
from collections.abc import Sequence

from rowpool import _info, _selftest, bench
from rowpool.bench import chart


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] == "selftest":
        return _selftest.run(argv[1:])
    parser = argparse.ArgumentParser(prog="python -m rowpool")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="show what was built and which devices were found")
    commands.add_parser("selftest", help="run the conformance suite on a device")
    bench.add_arguments(commands.add_parser("bench", help="measure speed beside installed peers"))
    chart.add_arguments(commands.add_parser("chart", help="draw the results of bench as an SVG"))
    args = parser.parse_args(argv)
    if args.command == "bench":
        return bench.run(args)
    if args.command == "chart":
        return chart.run(args)
    print(_info.describe())
    return 0


if __name__ == "__main__":
    sys.exit(main())
