"""Writes what a script measured as a results file of gradplan-bench."""

import json
import os
import platform
import re
import subprocess
import time
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path


def commit() -> str:
    """It is dirty if more than the manual differs."""

    def git(*words: str) -> str:
        command = ["git", "-C", str(Path(__file__).parent), *words]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()

    changed = git("diff", "--name-only", "HEAD", "--", ":/", ":/!docs", ":/!README.md")
    return (git("rev-parse", "--short=12", "HEAD") or "unknown") + "-dirty" * bool(changed)


def save_times(
    path: Path, microseconds: Mapping[str, Mapping[str, float]], packages: Iterable[str]
) -> None:
    """The times are by SUITE/CASE, and then by backend. `packages` are pip's names."""
    cpus = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system = {
        "cpu": cpus[0] if cpus else platform.machine(),
        "threads": int(os.environ.get("GRADPLAN_THREADS") or len(os.sched_getaffinity(0))),
        "versions": {name: metadata.version(name) for name in packages},
        "commit": commit(),
        "date": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
    results = [
        {"name": name, "backend": backend, "median_us": us, "headline": False}
        for name, times in microseconds.items()
        for backend, us in times.items()
    ]
    path.write_text(json.dumps({"version": 1, "system": system, "results": results}, indent=1))
