"""The command line."""

import argparse
import sys
from pathlib import Path

import torch
from tqdm import tqdm

import rowpool
from rowpool.bench.limit import copy_bandwidth
from rowpool.bench.peers import PEERS, Contender, Rowpool
from rowpool.bench.report import LIMIT, Result, describe_machine, format_json, format_table
from rowpool.bench.tables import PHASES, measure_workload
from rowpool.bench.workloads import WORKLOADS

CPU_ROW_DIVISOR = 10
STDOUT = Path("-")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    listing = "; ".join(f"{name}: {work.summary}" for name, work in WORKLOADS.items())
    add = parser.add_argument
    add("workloads", nargs="*", type=_workload, metavar="WORKLOAD", help=f"default: all. {listing}")
    add("--device", type=_device, help="cpu, cuda or cuda:N (default: cuda if there is one)")
    add("--phase", choices=PHASES, help="time only this; a step is forward, backward and update")
    add("--no-peers", action="store_true", help="leave out FBGEMM and PyTorch")
    add("--no-limit", action="store_true", help="leave out the memory limit")
    add("--shrink", type=_divisor, default=1, metavar="N", help="divide rows and batch size by N")
    add(
        "--json",
        nargs="?",
        type=_json_path,
        const=STDOUT,
        metavar="FILE",
        help="write JSON to FILE; without FILE, print it in place of the table",
    )


def run(args: argparse.Namespace) -> int:
    """Returns the exit status: 1 if a check failed or if nothing could be measured."""
    device = args.device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    rows_by = args.shrink * (CPU_ROW_DIVISOR if device.type == "cpu" else 1)
    with torch.cuda.device(device if device.type == "cuda" else -1):
        results = _measure(args, device, rows_by)
        has_limit = any(one.contender == LIMIT and one.status == "ok" for one in results)
        setting = {
            **describe_machine(device),
            "divisors": {"rows": rows_by, "batch_size": args.shrink},
            "copy_gb_per_second": copy_bandwidth(device) / 1e3 if has_limit else None,
        }
    print((format_json if args.json == STDOUT else format_table)(setting, results))
    if args.json not in (None, STDOUT):
        args.json.write_text(format_json(setting, results) + "\n")
    rowpool.check()
    statuses = {result.status for result in results}
    return int("failed" in statuses or "ok" not in statuses)


def _measure(args: argparse.Namespace, device: torch.device, rows_by: int) -> list[Result]:
    names = dict.fromkeys(args.workloads or WORKLOADS)
    phases = [args.phase] if args.phase else PHASES
    contenders: list[type[Contender]] = [Rowpool] if args.no_peers else [Rowpool, *PEERS]
    limit = not args.no_limit
    total = len(names) * len(phases) * (len(contenders) + limit)
    results = []
    with tqdm(total=total, file=sys.stderr, leave=False, unit="timing") as progress:
        for name in names:
            progress.set_description(name)
            work = WORKLOADS[name].shrunk(rows_by=rows_by, batch_by=args.shrink)
            for result in measure_workload(
                name, work, device, phases=phases, contenders=contenders, limit=limit
            ):
                results.append(result)
                progress.update()
    return results


def _workload(text: str) -> str:
    if text.upper() not in WORKLOADS:
        raise argparse.ArgumentTypeError(f"'{text}' is not one of {', '.join(WORKLOADS)}")
    return text.upper()


def _device(text: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    choices = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if text not in choices:
        raise argparse.ArgumentTypeError(f"no device '{text}': found {', '.join(choices)}")
    return torch.device(text)


def _divisor(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1")
    return int(text)


def _json_path(text: str) -> Path:
    """Refuses a bad path now, and not after the run."""
    path = Path(text)
    if text.upper() in WORKLOADS:
        raise argparse.ArgumentTypeError(f"'{text}' is a workload: put it before --json")
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"'{text}' is not a file in a folder that exists")
    return path
