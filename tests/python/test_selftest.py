"""`python -m rowpool selftest`."""

import subprocess
import sys


def selftest(*arguments):
    command = [sys.executable, "-m", "rowpool", "selftest", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_it_runs_the_installed_program():
    result = selftest("--device", "cpu0", "--filter", "Remapping")
    assert result.returncode == 0, result.stderr
    assert "Remapping" in result.stdout
    assert result.stdout.endswith("PASSED on cpu0\n")


def test_it_ends_with_the_programs_status():
    result = selftest("--seed", "many")
    assert result.returncode == 2
    assert "--seed is 'many'" in result.stderr
