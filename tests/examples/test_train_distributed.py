"""The distributed example, under torchrun on loopback."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_distributed.py"
TORCHRUN = [
    *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"),
    *("--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
]
RUN_AND_LIST_THREADS = f"""
import pathlib, runpy
runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
print([name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")])
"""


@pytest.mark.torchrec
def test_two_ranks_learn_the_clicks_and_end_their_group(tmp_path):
    (script := tmp_path / "run.py").write_text(RUN_AND_LIST_THREADS)
    result = subprocess.run(
        [*TORCHRUN, script, "--device=cpu", "--steps=120", "--sharding=column_wise"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("column_wise, fused") == 3
    assert "pt_gloo" not in result.stdout
    losses = dict(re.findall(r"step (\d+): loss (\S+)", result.stdout))
    assert list(losses) == ["50", "100", "120"]
    # The dense features are noise, so without trained tables the loss would stay near log 2.
    assert float(losses["120"]) < min(0.5, float(losses["50"]))
