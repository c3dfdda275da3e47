"""Runs a command, then prints its seconds and peak memory as the last line of stderr.

Linux counts a parent's memory into the peak of its child, so the parent has to be as small as this.
"""

import os
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
    print(f"\n{time.perf_counter() - start} {usage.ru_maxrss * 1024}", file=sys.stderr)
    sys.exit(os.waitstatus_to_exitcode(status))
