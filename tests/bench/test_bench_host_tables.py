import pytest

from rowpool.__main__ import main
from rowpool.bench import host_tables


@pytest.fixture(autouse=True)
def _few_steps(monkeypatch):
    monkeypatch.setattr(host_tables, "STEPS", 8)
    monkeypatch.setattr(host_tables, "release_memory", lambda: None)


def test_each_placement_is_timed_and_checked(bench, device):
    status, report = bench("H", "--device", device)
    results = {one["contender"]: one for one in report["results"]}
    pipelined = ["prefetched"] if device == "cuda" else []
    assert (status, list(results)) == (0, ["rowpool", *pipelined, "no cache", "on device"])
    for name, result in results.items():
        assert result["microseconds"] > 0
        if device == "cuda" and name in ("rowpool", "prefetched"):
            assert 0 < result["cache"]["hit_rate"] < 1
            assert 0 < result["cache"]["read"] < result["cache"]["link_read"]
        else:
            assert result["cache"] is None


def test_the_table_has_the_hit_rate(capsys, device):
    assert main(["bench", "H1", "--shrink", "256", "--device", device]) == 0
    assert ("hit rate" in capsys.readouterr().out) == (device == "cuda")


def test_one_wrong_value_fails(failure, monkeypatch):
    run = host_tables._Training.run

    def run_and_spoil(training, *arguments, **options):
        run(training, *arguments, **options)
        if training.tables.host_tables:
            training.tables.weight(3)[0, 0] += 1e-6

    monkeypatch.setattr(host_tables._Training, "run", run_and_spoil)
    assert "the weight of table 3 differs" in failure("H1", "step")
