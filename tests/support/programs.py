"""Running the checkout's programs in processes of their own."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, cwd=ROOT, **variables):
    """The command must succeed. Returns what it printed, warnings included."""
    result = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in variables.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1200,
    )
    assert result.returncode == 0, result.stdout[-6000:]
    return result.stdout


def run_python(*arguments, **variables):
    """Python, with the checkout's package and the tests' helpers on its path."""
    path = os.pathsep.join([str(ROOT), str(ROOT / "tests"), *sys.path])
    return run(sys.executable, *arguments, PYTHONPATH=path, **variables)
