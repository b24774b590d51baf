#!/usr/bin/env python3
"""Benchmarks proxies, resolvers and sandbox launchers in a sealed network namespace."""
import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, TypeVar

import peers
import rig
import suite_dns
import suite_floor
import suite_launch
import suite_proxy
import suite_scale

T = TypeVar("T")
Results = dict[str, dict[str, Any]]

SUITES: dict[str, tuple[Any, dict[str, Any]]] = {
    "proxy": (suite_proxy, peers.PROXIES),
    "dns": (suite_dns, peers.RESOLVERS),
    "launch": (suite_launch, peers.LAUNCHERS),
    "scale": (suite_scale, {"yett": peers.PROXIES["yett"]}),
    "floor": (suite_floor, {"openssl": None}),
}


def attempt(results: Results, label: str, action: Callable[[], T]) -> T | None:
    """Returns what action returns; a failure is printed and recorded instead."""
    try:
        return action()
    except (rig.Failed, OSError, subprocess.TimeoutExpired) as error:
        results[label] = {"failed": str(error)}
        print(f"{label:28} FAILED: {error}", flush=True)
        return None


def foreign_cpu() -> float:
    """A counter of the CPU seconds spent, or stolen, outside this program's reaped tree."""
    user, nice, system, _, _, irq, softirq, steal = Path("/proc/stat").read_text().split()[1:9]
    ticks = sum(map(int, (user, nice, system, irq, softirq, steal)))
    return ticks / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def observed(job: Callable[[], rig.Figures]) -> rig.Figures:
    """The job's figures, plus "noise": the cores that other work used meanwhile.

    A short job that was disturbed is tried again, and the quietest try is kept."""
    tries = []
    for _ in range(3):
        start, foreign = time.monotonic(), foreign_cpu()
        figures = job()
        elapsed = time.monotonic() - start
        tries.append({**figures, "noise": max(0, foreign_cpu() - foreign) / elapsed})
        if tries[-1]["noise"] < 0.15 or elapsed > 8:
            break
    return min(tries, key=lambda figures: figures["noise"])


def gather_jobs(args: argparse.Namespace, results: Results) -> rig.Jobs:
    wanted = {}
    for suite_name, (suite, members) in SUITES.items():
        for name, peer in members.items():
            if args.only and not {suite_name, name} & set(args.only):
                continue
            prefix = f"{suite_name}/{name}"
            jobs = attempt(results, prefix, lambda: suite.jobs(peer, args.seconds)) or {}
            wanted.update({f"{prefix}/{workload}": job for workload, job in jobs.items()
                           if not args.workloads or workload in args.workloads})
    return wanted


def benchmark(args: argparse.Namespace, results: Results) -> None:
    """Peers take turns at a workload, so that a machine's slow minute falls on them all."""
    suite_proxy.prepare()
    jobs = gather_jobs(args, results)
    for workload in dict.fromkeys(label.split("/")[2] for label in jobs):
        runs: dict[str, list[rig.Figures]] = {
            label: [] for label in jobs if label.endswith("/" + workload)}
        for label in list(runs) * args.repeat:
            if label not in results:
                attempt(results, label, lambda: runs[label].append(observed(jobs[label])))
        for label in [label for label in runs if label not in results]:
            results[label] = {key: [round(figures[key], 3) for figures in runs[label]]
                              for key in runs[label][0]}
            print(f"{label:28}", *(f"{key}={statistics.median(values):.6g}"
                                   for key, values in results[label].items()), flush=True)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="suites or peers to run (default: all)")
    parser.add_argument("--workloads", nargs="+", help="workloads to run (default: all)")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3, help="length of one timed run")
    parser.add_argument("--json", type=lambda p: Path(p).resolve(),
                        help="write every run's figures here")
    args = parser.parse_args()
    unknown = set(args.only).difference(SUITES, *(members for _, members in SUITES.values()))
    if unknown:
        parser.error(f"no such suite or peer: {', '.join(sorted(unknown))}")
    rig.seal()
    rig.run("cmake", "--build", rig.BUILD, "--target", "loadgen", "streams", "scanners",
            timeout=600)
    results: Results = {}
    with tempfile.TemporaryDirectory(prefix="peerbench-") as scratch:
        rig.furnish(scratch)
        benchmark(args, results)
    if args.json:
        rows = (f" {json.dumps(label)}: {json.dumps(row)}" for label, row in results.items())
        args.json.write_text("{\n" + ",\n".join(rows) + "\n}\n")
    return any("failed" in row for row in results.values())


if __name__ == "__main__":
    sys.exit(main())
