#!/usr/bin/env python3
"""Benchmarks proxies, resolvers and sandbox launchers in an isolated network namespace."""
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
import rows
import suite_api
import suite_dns
import suite_floor
import suite_launch
import suite_microvm
import suite_proxy
import suite_scale
import summary

T = TypeVar("T")
Results = dict[str, dict[str, Any]]

SUITES: dict[str, tuple[Any, dict[str, Any]]] = {
    "proxy": (suite_proxy, peers.PROXIES),
    "dns": (suite_dns, peers.RESOLVERS),
    "launch": (suite_launch, peers.LAUNCHERS),
    "scale": (suite_scale, {"yett": peers.PROXIES["yett"]}),
    "api": (suite_api, {"yett": None}),
    "microvm": (suite_microvm, {"yett": "yett", "qemu": "qemu"}),
    "floor": (suite_floor, {"openssl": None}),
}

# These are long, and are either not compared with a peer or not timed.
ONCE = {"reload", "streams", "identities", "many", "clones"}


def attempt(results: Results, label: str, action: Callable[[], T]) -> T | None:
    """Returns what action returns; a failure is printed and recorded instead."""
    try:
        return action()
    except (rig.Failed, OSError, ValueError, subprocess.TimeoutExpired) as error:
        results[label] = {"failed": str(error)}
        print(f"{label:28} FAILED: {error}", flush=True)
        return None


def foreign_cpu() -> float:
    """A counter of the CPU seconds spent, or stolen, outside this program's reaped tree."""
    user, nice, system, _, _, irq, softirq, steal = Path("/proc/stat").read_text().split()[1:9]
    ticks = sum(map(int, (user, nice, system, irq, softirq, steal)))
    return ticks / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def observed(job: Callable[[], rig.Figures]) -> rig.Figures:
    """The job's figures, plus "noise": the cores that other work used meanwhile."""
    start, foreign = time.monotonic(), foreign_cpu()
    figures = job()
    return {**figures, "noise": max(0, foreign_cpu() - foreign) / (time.monotonic() - start)}


def turns(labels: list[str], rounds: int) -> list[str]:
    """Every other round is reversed, so that a steady drift in speed favours no peer."""
    return [label for i in range(rounds) for label in labels[::-1 if i % 2 else 1]]


def is_wanted(args: argparse.Namespace, prefix: str) -> bool:
    return not args.docs or any(f"{label}/".startswith(f"{prefix}/") for label in rows.LABELS)


def gather_jobs(args: argparse.Namespace, results: Results) -> rig.Jobs:
    wanted = {}
    for suite_name, (suite, members) in SUITES.items():
        for name, peer in members.items():
            if args.only and not {suite_name, name} & set(args.only):
                continue
            prefix = f"{suite_name}/{name}"
            if name == "baseline" and not args.baseline or not is_wanted(args, prefix):
                continue
            jobs = attempt(results, prefix, lambda: suite.jobs(peer, args.seconds)) or {}
            wanted.update({f"{prefix}/{workload}": job for workload, job in jobs.items()
                           if (not args.workloads or workload in args.workloads)
                           and is_wanted(args, f"{prefix}/{workload}")})
    return wanted


def benchmark(args: argparse.Namespace, results: Results) -> None:
    """Peers take turns at a workload, so that a machine's slow minute falls on them all."""
    suite_proxy.prepare()
    suite_launch.prepare()
    jobs = gather_jobs(args, results)
    for workload in dict.fromkeys(label.split("/")[2] for label in jobs):
        runs: dict[str, list[rig.Figures]] = {
            label: [] for label in jobs if label.endswith("/" + workload)}
        for label in turns(list(runs), 1 if workload in ONCE else args.repeat):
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
    parser.add_argument("--repeat", type=int, default=5, help="turns for each peer")
    parser.add_argument("--seconds", type=int, default=1, help="length of one timed run")
    parser.add_argument("--baseline", type=lambda p: Path(p).resolve(),
                        help="another yett binary, to compare with")
    parser.add_argument("--docs", action="store_true",
                        help="run just what the documentation shows, and rewrite its figures")
    parser.add_argument("--json", type=lambda p: Path(p).resolve(),
                        help="write every run's figures here")
    args = parser.parse_args()
    unknown = set(args.only).difference(SUITES, *(members for _, members in SUITES.values()))
    if unknown:
        parser.error(f"no such suite or peer: {', '.join(sorted(unknown))}")
    rig.isolate()
    rig.run("cmake", "--build", rig.BUILD, "--target", "loadgen", "streams", "scanners",
            timeout=600)
    results: Results = {}
    with tempfile.TemporaryDirectory(prefix="peerbench-") as scratch:
        rig.enter_scratch(scratch)
        if args.baseline:
            os.symlink(args.baseline, "baseline")
        benchmark(args, results)
    if args.json:
        lines = (f" {json.dumps(label)}: {json.dumps(row)}" for label, row in results.items())
        args.json.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    summary.report(results, args.docs)
    return any("failed" in row for row in results.values())


if __name__ == "__main__":
    sys.exit(main())
