from random import Random

import pytest

from rowpool.__main__ import main
from rowpool.bench import shapes

STEPS = {"ST", "SB", "SE"}


def test_each_random_shape_is_checked_and_has_a_limit(bench, device):
    status, report = bench("S", "--device", device)
    assert status == 0
    assert [
        (one["workload"][:3], one["phase"], one["contender"], one["status"])
        for one in report["results"]
    ] == [
        (f"{name}{number}", phase, contender, "ok")
        for name in shapes.WORKLOADS
        for number in range(2)
        for phase in (["forward", "step"] if name in STEPS else ["forward"])
        for contender in ("rowpool", "limit")
    ]


def test_the_worst_shape_comes_first_and_ends_the_summary(capsys):
    assert main(["bench", "SR", "--shrink", "32", "--device", "cpu"]) == 0
    lines = capsys.readouterr().out.splitlines()
    ratios = [float(line.split()[-1]) for line in lines if line.startswith("  SR")]
    assert ratios == sorted(ratios, reverse=True)
    summary = [float(word) for word in lines[-1].split()[2:]]
    assert summary == [3, ratios[1], ratios[0], ratios[0]]


@pytest.mark.parametrize("name", shapes.WORKLOADS)
def test_the_shapes_are_seeded_and_differ_and_fit_a_card(name):
    draw = shapes.WORKLOADS[name].draw
    first, again = (
        [draw(Random(f"{name}{number}")) for number in range(shapes.SHAPES)] for _ in range(2)
    )
    assert first == again
    assert len({work.summary for work in first}) == shapes.SHAPES
    assert max(work.bytes_needed() for work in first) < 24e9
