"""Time a command as a whole process, and watch the memory of all its processes together."""

import contextlib
import math
import subprocess
import tempfile
import time
from typing import NamedTuple

import psutil

SECONDS_BETWEEN_SAMPLES = 0.5


class Measured(NamedTuple):
    seconds: float
    peak_gb: float  # resident memory, summed, so pages that processes share count once for each


def measure(command, patience_seconds=math.inf):
    with tempfile.TemporaryFile() as log:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([str(part) for part in command], stdout=log, stderr=log)
        family = set()
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                members = [process, *process.children(recursive=True)]
                family.update(members[1:])
                peak = max(peak, sum(member.memory_info().rss for member in members))
                if time.perf_counter() - started > patience_seconds:
                    for member in members:
                        member.kill()
                    raise subprocess.TimeoutExpired(command, patience_seconds)
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(SECONDS_BETWEEN_SAMPLES)
        seconds = time.perf_counter() - started
        psutil.wait_procs(family, timeout=10)  # a JVM that is shutting down would slow the next command
        log.seek(0)
        if process.returncode:
            raise subprocess.SubprocessError(f"{command} failed:\n{log.read().decode()[-3000:]}")
    return Measured(seconds, peak / 1e9)
