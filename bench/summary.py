#!/usr/bin/env python3
"""Turns one run's figures (bench.py --json) into the table and the chart of docs/performance.md.

Exits 1 if a target is missed or was not measured."""
import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any, NamedTuple


class Race(NamedTuple):
    title: str
    label: str  # With {} for the peer.
    figure: str
    unit: str
    peer: str
    must: float
    aim: float


class Bound(NamedTuple):
    title: str
    workload: str
    figure: str
    unit: str
    most: float | None = None
    least: float | None = None


PEERS = {"haproxy": "HAProxy", "unbound": "unbound", "bwrap": "bubblewrap"}
RACES = [
    Race("CPU a request, keep-alive", "proxy/{}/keepalive", "cpu_us", "µs", "haproxy", 1, 0.75),
    Race("CPU a request, HTTP/2", "proxy/{}/h2", "cpu_us", "µs", "haproxy", 1, 0.75),
    Race("CPU a new TLS connection", "proxy/{}/handshake", "cpu_us", "µs", "haproxy", 1.15, 0.8),
    Race("CPU a downloaded GB", "proxy/{}/download", "cpu_s_per_gb", "s", "haproxy", 1, 0.7),
    Race("Memory an idle connection", "proxy/{}/idle", "kib_per_conn", "KiB", "haproxy", 1.1, 0.9),
    Race("Memory at rest", "proxy/{}/idle", "rest_mib", "MiB", "haproxy", 1, 0.5),
    Race("CPU a DNS query, allowed", "dns/{}/local", "cpu_us", "µs", "unbound", 1, 0.6),
    Race("CPU a DNS query, denied", "dns/{}/nxdomain", "cpu_us", "µs", "unbound", 1, 0.6),
    Race("Launch to exit", "launch/{}/true", "wall_ms", "ms", "bwrap", 3, 1.5),
]
BOUNDS = [
    Bound("A request under 100,000 rules, against 10", "rules", "ratio", "×", most=1.1),
    Bound("Loading and checking those rules", "rules", "load_s", "s", most=1),
    Bound("The slowest request while they reload", "reload", "max_us", "µs"),
    Bound("A first visit, against a warm new connection", "first-visit", "ratio", "×", most=3),
    Bound("Another client's p99 during first visits", "first-visit", "bystander_p99_us", "µs"),
    Bound("Delay added at p99 to 5,000 metered streams", "streams", "added_p99_us", "µs", 1000),
    Bound("CPU a request with two workers, against one", "workers", "ratio", "×", most=1.15),
    Bound("Metering", "scanners", "meter_gb_per_s", "GB/s", least=1),
    Bound("Scrubbing 20 secrets", "scanners", "scrub_gb_per_s", "GB/s", least=1),
    Bound("Memory for each of 10,000 idle identities", "identities", "kib_each", "KiB", most=4),
]


def median(results: dict[str, Any], label: str, figure: str) -> float:
    if figure not in results.get(label, {}):
        sys.exit(f"{label} was not measured")
    return statistics.median(results[label][figure])


def show(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def print_races(results: dict[str, Any]) -> list[float]:
    print("| Work | yett | Peer | Ratio | Target | Aim |\n| --- | --- | --- | --- | --- | --- |")
    ratios = []
    for race in RACES:
        ours, theirs = (median(results, race.label.format(name), race.figure)
                        for name in ("yett", race.peer))
        ratios.append(ours / theirs)
        print(f"| {race.title} | {show(ours)} {race.unit} | {PEERS[race.peer]} {show(theirs)} "
              f"{race.unit} | **{ratios[-1]:.2f}** | {race.must:g}"
              f"{', missed' * (ratios[-1] > race.must)} | {race.aim:g}"
              f"{', missed' * (ratios[-1] > race.aim)} |")
    return ratios


def print_bounds(results: dict[str, Any]) -> bool:
    print("\n| Work | yett | Target |\n| --- | --- | --- |")
    all_held = True
    for bound in BOUNDS:
        value = median(results, f"scale/yett/{bound.workload}", bound.figure)
        held = (not bound.most or value <= bound.most) and value >= (bound.least or value)
        target = (f"At most {bound.most:,g}" if bound.most else
                  f"At least {bound.least:g}" if bound.least else "")
        print(f"| {bound.title} | {show(value)} {bound.unit} | {target}{', missed' * (not held)} |")
        all_held &= held
    return all_held


def chart(ratios: list[float]) -> str:
    left, row, top = 300, 28, 44
    scale, bottom = 400 / max(1, *ratios), top + row * len(RACES)
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{bottom + 28}" '
             'font-family="sans-serif" font-size="13" fill="#222">',
             '<rect width="100%" height="100%" fill="#fff"/>',
             '<text x="12" y="24" font-weight="bold">What yett costs, as a multiple of its peer '
             '(less is better)</text>',
             f'<path d="M{left + scale:.0f} {top - 4}V{bottom + 4}" stroke="#999"/>',
             f'<text x="{left + scale:.0f}" y="{bottom + 18}" text-anchor="middle">the peer</text>']
    for i, (race, ratio) in enumerate(zip(RACES, ratios)):
        y, width = top + i * row, ratio * scale
        parts += [f'<text x="{left - 10}" y="{y + 15}" text-anchor="end">{race.title} '
                  f'({PEERS[race.peer]})</text>',
                  f'<rect x="{left}" y="{y}" width="{width:.0f}" height="20" fill="#2b6cb0"/>',
                  f'<text x="{left + width - 6:.0f}" y="{y + 15}" text-anchor="end" fill="#fff">'
                  f'{ratio:.2f}</text>']
    return "\n".join(parts) + "\n</svg>\n"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    args = parser.parse_args()
    results = json.loads(args.results.read_text())
    ratios = print_races(results)
    bounds_held = print_bounds(results)
    if args.chart:
        args.chart.write_text(chart(ratios))
    return not bounds_held or any(ratio > race.must for race, ratio in zip(RACES, ratios))


if __name__ == "__main__":
    sys.exit(main())
