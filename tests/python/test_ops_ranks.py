"""The collectives of planish.ops, on threads and on processes."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import ops_collectives
import pytest
from mpi_support import mpirun, needs_mpi

from planish import ops

ALL_CHECKS = [sys.executable, ops_collectives.__file__]
PRELUDE = """
import os, signal, sys, time
import numpy as np
from planish import ops
rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
def total(x, **fields):
    return ops.Operation(ops.AllReduceParam(**{"rank": rank, "rank_size": size} | fields)).forward([np.float32(x)])[0]
"""


def run_ranks(count, code, **options):
    return mpirun("-n", count, sys.executable, "-c", PRELUDE + textwrap.dedent(code), **options)


def on_threads(size, work):
    with ThreadPoolExecutor(size) as pool:
        return [job.exception() or job.result() for job in [pool.submit(work, rank) for rank in range(size)]]


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize("check", ops_collectives.CHECKS, ids=lambda check: check.__name__)
def test_ranks_as_threads(check, size):
    for failure in on_threads(
        size, lambda rank: check(rank, size, comm_mode=ops.COMM_MULTI_THREAD, comm_domain=check.__name__)
    ):
        if failure:
            raise failure


def sum_on_thread(domain, rank, x):
    param = ops.AllReduceParam(rank, 2, comm_mode=ops.COMM_MULTI_THREAD, comm_domain=domain)
    return ops.Operation(param).forward([np.float32(x)])[0]


def test_threads_that_disagree_both_hear_of_it_and_can_go_on():
    for failure in on_threads(2, lambda rank: sum_on_thread("disagree", rank, [1] * rank)):
        assert isinstance(failure, RuntimeError) and "f32[0]" in str(failure) and "f32[1]" in str(failure)
    assert on_threads(2, lambda rank: sum_on_thread("disagree", rank, [rank + 1]).item()) == [3, 3]


def test_a_thread_that_ends_or_never_comes_is_no_hang(monkeypatch):
    with ThreadPoolExecutor(1) as staying:
        with ThreadPoolExecutor(1) as leaving:
            jobs = [pool.submit(sum_on_thread, "ends", rank, [1]) for rank, pool in enumerate([staying, leaving])]
        assert [job.result().item() for job in jobs] == [2, 2]
        assert "rank 1 has ended" in str(staying.submit(sum_on_thread, "ends", 0, [1]).exception())
    monkeypatch.setenv("PLANISH_COMM_TIMEOUT", "0.2")
    with pytest.raises(RuntimeError, match="AllReduceOperation: rank 1 has not answered"):
        sum_on_thread("absent", 0, [1])


def test_several_ranks_need_a_launcher():
    with pytest.raises(RuntimeError, match="AllReduceOperation: .*mpirun -n 2"):
        ops.Operation(ops.AllReduceParam(0, 2)).forward([np.ones(3, np.float32)])


@needs_mpi
@pytest.mark.parametrize("size", [2, 3, 4])
def test_ranks_as_processes(size):
    result = mpirun("-n", size, *ALL_CHECKS)
    assert result.returncode == 0 and result.stdout.count("ok") == size, result.stderr


@needs_mpi
def test_domains_are_groups_of_their_own():
    result = run_ranks(
        4,
        """
        assert total([rank], rank=rank // 2, rank_size=2, comm_domain=f"pair {rank % 2}") == 2 + 2 * (rank % 2)
        assert total([1], rank=size - 1 - rank, comm_domain="backwards") == 4
        assert np.array_equal(total(np.arange(100_003) * rank), np.arange(100_003) * 6)
        """,
    )
    assert result.returncode == 0, result.stderr


@needs_mpi
@pytest.mark.parametrize(
    "mishap, cause",
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "signal 9"),
        ("raise ValueError('its own fault')", "its own fault"),
        ("sys.exit(0)", "rank 1 has ended"),
        ("os._exit(0)", "rank 1"),
        ("total([1, 2])", "f32[2] by sum"),
        ("total(np.ones(100_000))", "f32[100000] by sum"),
        ("total([1], all_reduce_type='max')", "by max"),
        ("ops.Operation(ops.AllGatherParam(rank, size)).forward([np.float32([1])])", "gathers f32[1]"),
        ("time.sleep(800)", "rank 1 has not answered for 5 s"),
    ],
)
def test_a_rank_that_dies_or_disagrees_ends_the_job(mishap, cause):
    result = run_ranks(3, f"total([1])\nif rank == 1: {mishap}\ntotal([1])", env={"PLANISH_COMM_TIMEOUT": "5"})
    assert result.returncode != 0 and cause in result.stderr + result.stdout, result.stderr


@needs_mpi
@pytest.mark.parametrize("fields", ["rank=0", "rank=0, rank_size=2 + rank % 2, comm_domain='x'"])
def test_processes_that_claim_one_rank_are_refused(fields):
    result = run_ranks(3, f"total([1], {fields})")
    assert result.returncode != 0 and "disagree about the domain" in result.stderr


@pytest.fixture
def two_namespaces():
    """Joined by a pair of virtual cards, and cut off from everything else."""
    names = [f"planish-{os.getpid()}-{side}" for side in "ab"]

    def ip(*arguments):
        return subprocess.run(["ip", *arguments], capture_output=True).returncode == 0

    try:
        is_made = all(ip("netns", "add", name) for name in names)
        if not is_made or not ip(
            "-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1]
        ):
            pytest.skip("network namespaces need root")
        for number, name in enumerate(names, 1):
            assert ip("-n", name, "address", "add", f"10.77.0.{number}/24", "dev", "wire")
            assert ip("-n", name, "link", "set", "wire", "up") and ip("-n", name, "link", "set", "lo", "up")
        yield names
    finally:
        for name in names:
            ip("netns", "delete", name)


@needs_mpi
def test_across_two_network_namespaces(two_namespaces, tmp_path):
    here, there = two_namespaces
    # It stands in for ssh. The other side gets its own host name and temporary files, as a second machine has.
    agent = tmp_path / "agent"
    (tmp_path / "there").mkdir()
    agent.write_text(
        "#!/bin/sh\nshift\n"
        f'TMPDIR={tmp_path}/there exec ip netns exec {there} unshare --uts sh -c "hostname there; $*"\n'
    )
    agent.chmod(0o755)
    settings = {"plm_rsh_agent": agent, "btl": "self,tcp", "btl_tcp_if_include": "wire", "oob_tcp_if_include": "wire"}
    command = [
        "ip",
        "netns",
        "exec",
        here,
        "mpirun",
        "--allow-run-as-root",
        "--bind-to",
        "none",
        "--host",
        "10.77.0.1,10.77.0.2",
    ]
    environment = os.environ | {f"OMPI_MCA_{key}": str(value) for key, value in settings.items()}
    result = subprocess.run(
        [*command, *ALL_CHECKS], env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0 and result.stdout.count("ok") == 2, result.stderr
    counter = ["ip", "netns", "exec", there, "cat", "/sys/class/net/wire/statistics/rx_bytes"]
    assert int(subprocess.check_output(counter)) > 100_000


@needs_mpi
@pytest.mark.parametrize("cards", [3, 1], ids=["through NCCL", "through the host"])
def test_processes_on_the_emulated_gpu(emulated_gpu, cards, tmp_path):
    result = mpirun(
        "-n", 3, *ALL_CHECKS, env=emulated_gpu | {"PLANISH_EMULATED_CARDS": str(cards), "TMPDIR": str(tmp_path)}
    )
    assert result.returncode == 0 and result.stdout.count("ok") == 3, result.stderr
    assert any(tmp_path.glob("nccl-*")) == (cards > 1)


@needs_mpi
def test_two_threads_in_one_domain_are_refused():
    code = """
    from concurrent.futures import ThreadPoolExecutor, as_completed
    total([1])
    if rank == 1:
        time.sleep(60)
    jobs = [pool.submit(total, [1]) for pool in [ThreadPoolExecutor(2)] * 2]
    print(next(as_completed(jobs)).exception(), flush=True)
    os._exit(1)
    """
    assert "two threads of rank 0 exchange at once" in run_ranks(2, code).stdout
