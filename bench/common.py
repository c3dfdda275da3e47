"""The cache, child processes and tables that the comparisons share."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "planish" / "peers"


class BenchError(Exception):
    """A failure that the user can act on, shown without a traceback."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(*command: object) -> subprocess.CompletedProcess[str]:
    """Runs a command, showing the end of its output only if it fails."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        tail = "\n".join(done.stdout.splitlines()[-10:] + done.stderr.splitlines()[-20:])
        raise BenchError(f"{shlex.join(words)} ended with status {done.returncode}:\n{tail}")
    return done


def run_json(*command: object) -> Any:
    return json.loads(run(*command).stdout)


def cached(path: Path, make: Callable[[Path], object]) -> Path:
    """Has `make` write the file or folder unless it exists. It gets its name only once complete."""
    if not path.exists():
        say(f"making {path}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as scratch:
            partial = Path(scratch) / path.name
            make(partial)
            partial.replace(path)
    return path


def cached_json(path: Path, make: Callable[[], Any]) -> Any:
    return json.loads(cached(path, lambda output: output.write_text(json.dumps(make()))).read_text())


def cpu_name() -> str:
    named = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return named[1] if named else platform.machine()


def usable_cores() -> int:
    """A core's second thread and those beyond a container's quota would slow engines that wait at barriers."""
    cpus = Path("/sys/devices/system/cpu")
    cores = len({(cpus / f"cpu{cpu}/topology/thread_siblings").read_text() for cpu in os.sched_getaffinity(0)})
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "")
    return cores if quota == "max" else max(1, min(cores, int(quota) // int(period)))


def file_name(label: object) -> str:
    return re.sub(r"\W+", "-", str(label))


def require_program(name: str) -> None:
    if shutil.which(name) is None:
        raise BenchError(f"cannot run {name}. Build planish and name the command with --planish.")


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["-"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in lines)


def run_main(main: Callable[[], None]) -> None:
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        say("interrupted; finished steps stay in the cache")
        sys.exit(130)
