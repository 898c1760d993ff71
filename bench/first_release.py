"""The first release's source, for benchmarks that run it beside today's."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from podsluice.sandbox.process import LOOPBACK, free_port
from podsluice.sandbox.server import Server

COMMIT = "961e4a0"
TODAY = Path(__file__).parents[1]


@contextlib.contextmanager
def checked_out() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", COMMIT, "webhook", "policies"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        for tree in (folder, TODAY / "webhook"):
            subprocess.run([sys.executable, "-m", "compileall", "-q", tree], check=True)
        yield Path(folder)


@contextlib.contextmanager
def reconciler_of(tree: Path, kubeconfig: Path, policies: Path) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        port = free_port()
        command = [sys.executable, "-m", "podsluice", "reconciler", "--kubeconfig", kubeconfig]
        command += ["--listen", f"{LOOPBACK}:{port}", "--policies", policies]
        env = {**os.environ, "PYTHONPATH": str(tree / "webhook")}
        server = Server("reconciler", command, Path(folder), port=port, env=env)
        server.start()
        try:
            yield server
        finally:
            server.kill()
