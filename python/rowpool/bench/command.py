"""The command line."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

import rowpool
from rowpool.bench import (
    bags,
    corners,
    gather,
    host_tables,
    quantized,
    rope,
    rope_fusion,
    shapes,
    sweep,
    tables,
    variants,
)
from rowpool.bench.family import PHASES, Family, Options
from rowpool.bench.limit import copy_bandwidth
from rowpool.bench.report import LIMIT, Result, describe_machine, format_json, format_text
from rowpool.bench.timing import timing_on_threads

CPU_ROW_DIVISOR = 10
STDOUT = Path("-")

_TITLED: dict[str, tuple[str, Family[Any]]] = {
    "T": ("batched tables", tables.FAMILY),
    "I": ("quantized inference", quantized.FAMILY),
    "G": ("index_select and embedding", gather.FAMILY),
    "B": ("embedding_bag", bags.FAMILY),
    "R": ("RoPE", rope.FAMILY),
    "F": ("RoPE fused with a norm and a cache", rope_fusion.FAMILY),
    "C": ("T2 in extreme shapes", variants.SHAPE_FAMILY),
    "O": ("T2 with a quarter of the rows, under each optimizer", variants.OPTIMIZER_FAMILY),
    "H": ("tables in host memory", host_tables.FAMILY),
    "K": ("the CPU's corners", corners.FAMILY),
    "S": ("random shapes", shapes.FAMILY),
    sweep.NAME: ("a grid of index_select", sweep.FAMILY),
}
FAMILIES = {key: family for key, (_, family) in _TITLED.items()}
FAMILY_OF = {name: key for key, family in FAMILIES.items() for name in family.workloads}
# The workloads that each word on the command line stands for.
SELECTIONS = {name: [name] for name in FAMILY_OF} | {
    key: list(family.workloads) for key, family in FAMILIES.items()
}
DEFAULT = ("T", "I", "G", "B", "R1", "R2", "R3", "R4", "F")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "\n".join(_list_workloads())
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        type=_workload,
        metavar="WORKLOAD",
        help=f"a family or a workload from the list below (default: {' '.join(DEFAULT)})",
    )
    add("--device", type=_device, help="cpu, cuda or cuda:N (default: cuda if there is one)")
    add("--phase", choices=PHASES, help="time only this; a step adds backward, and any update")
    add(
        "--threads",
        type=_thread_counts,
        metavar="N,N,...",
        help="on the CPU, time on each of these numbers of threads (default: PyTorch's)",
    )
    add("--no-peers", action="store_true", help="leave out FBGEMM and PyTorch")
    add("--no-limit", action="store_true", help="leave out the memory limit")
    add(
        "--shrink",
        type=_whole_number,
        default=1,
        metavar="N",
        help="divide rows and batch size by N",
    )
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
    has_gpu = torch.cuda.is_available() and not args.threads
    device = args.device or torch.device("cuda" if has_gpu else "cpu")
    if args.threads and device.type != "cpu":
        raise SystemExit(f"--threads is for the CPU, but --device is {device}")
    threads = args.threads or [torch.get_num_threads()]
    rows_by = args.shrink * (CPU_ROW_DIVISOR if device.type == "cpu" else 1)
    phases = [args.phase] if args.phase else PHASES
    options = Options(device, phases, not args.no_peers, not args.no_limit, rows_by, args.shrink)
    with torch.cuda.device(device if device.type == "cuda" else -1), timing_on_threads(threads):
        by_family = _measure(args.workloads or DEFAULT, options)
        results = [result for some in by_family.values() for result in some]
        has_limit = any(one.contender == LIMIT and one.status == "ok" for one in results)
        setting = {
            **describe_machine(device),
            "divisors": {"rows": rows_by, "batch_size": args.shrink},
            "copy_gb_per_second": copy_bandwidth(device) / 1e3 if has_limit else None,
        }
    if args.json == STDOUT:
        print(format_json(setting, results))
    else:
        print(format_text(setting, list(_tabulate(by_family, threads)), results))
    if args.json not in (None, STDOUT):
        args.json.write_text(format_json(setting, results) + "\n")
    rowpool.check()
    statuses = {result.status for result in results}
    return int("failed" in statuses or "ok" not in statuses)


def _list_workloads() -> Iterator[str]:
    for key, (title, family) in _TITLED.items():
        yield f"{key}: {title}"
        yield from (f"  {name:<7}{work.summary}" for name, work in family.workloads.items())


def _measure(words: Sequence[str], options: Options) -> dict[str, list[Result]]:
    names = dict.fromkeys(name for word in words for name in SELECTIONS[word])
    by_family: dict[str, list[Result]] = {}
    with tqdm(names, file=sys.stderr, leave=False, unit="workload") as progress:
        for name in progress:
            progress.set_description(name)
            for result in FAMILIES[FAMILY_OF[name]].run(name, options):
                by_family.setdefault(FAMILY_OF[name], []).append(result)
    return by_family


def _tabulate(by_family: dict[str, list[Result]], threads: list[int]) -> Iterator[list[str]]:
    for count in threads:
        if len(threads) > 1:
            yield [f"threads: {count}"]
        for key, results in by_family.items():
            # The limit is that of the most threads.
            shown = (one for one in results if one.contender != LIMIT or count == threads[-1])
            yield FAMILIES[key].tabulate([one.on_threads(count) for one in shown])


def _workload(text: str) -> str:
    if text.upper() not in SELECTIONS:
        raise argparse.ArgumentTypeError(f"'{text}' is not one of {', '.join(SELECTIONS)}")
    return text.upper()


def _device(text: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    choices = ["cpu", "cuda", *gpus] if gpus else ["cpu"]
    if text not in choices:
        raise argparse.ArgumentTypeError(f"no device '{text}': found {', '.join(choices)}")
    return torch.device(text)


def _whole_number(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1")
    return int(text)


def _thread_counts(text: str) -> list[int]:
    return sorted({_whole_number(count) for count in text.split(",")})


def _json_path(text: str) -> Path:
    """Refuses a bad path now, and not after the run."""
    path = Path(text)
    if text.upper() in SELECTIONS:
        raise argparse.ArgumentTypeError(f"'{text}' is a workload: put it before --json")
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"'{text}' is not a file in a folder that exists")
    return path
