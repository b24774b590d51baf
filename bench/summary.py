#!/usr/bin/env python3
"""Prints the tables for one run's figures (bench.py --json), and can rewrite the docs' figures."""
import argparse
import json
import re
import statistics
import textwrap
from pathlib import Path
from typing import Any

import rows
from rows import Comparison

ROOT = Path(__file__).resolve().parents[1]
Results = dict[str, dict[str, Any]]


def values(results: Results, name: str) -> list[float]:
    """One for each turn. Empty if the figure was not measured."""
    label, _, figure = name.partition(":")
    return results.get(label, {}).get(figure, [])


def ratios(results: Results, row: Comparison) -> list[float]:
    return [a / b for a, b in zip(values(results, row.ours), values(results, row.theirs))]


def show(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(*lines: list[str]) -> str:
    return "".join(f"| {' | '.join(line)} |\n"
                   for line in (lines[0], ["---"] * len(lines[0]), *lines[1:]))


def comparison_cells(results: Results, row: Comparison) -> list[str]:
    each = ratios(results, row)
    if not each:
        return [row.title, "Not measured", "", "", "", "", ""]
    ratio = round(statistics.median(each), 2)
    ours, theirs = (f"{show(statistics.median(values(results, side)))} {row.unit}"
                    for side in (row.ours, row.theirs))
    return [row.title, ours, f"{row.peer} {theirs}", f"**{ratio:.2f}**",
            f"{min(each):.2f} to {max(each):.2f}",
            *(f"{most:g}{', missed' * (ratio > most)}" if most else ""
              for most in (row.target, row.aim))]


def bound_cells(results: Results, row: rows.Bound) -> list[str]:
    each = values(results, row.figure)
    if not each:
        return [row.title, "Not measured", "", ""]
    value = statistics.median(each)
    target = (f"At most {row.most:,g}{', missed' * (value > row.most)}" if row.most else
              f"At least {row.least:g}{', missed' * (value < row.least)}" if row.least else "")
    spread = f"{show(min(each))} to {show(max(each))}" if len(each) > 1 else "One run"
    return [row.title, f"{show(value)} {row.unit}", spread, target]


def tables(results: Results, comparisons: list[Comparison], bounds: list[rows.Bound]) -> str:
    return (table(["Work", "yett", "Peer", "Ratio", "Range", "Target", "Aim"],
                  *(comparison_cells(results, row) for row in comparisons)) + "\n" +
            table(["Work", "yett", "Range", "Target"],
                  *(bound_cells(results, row) for row in bounds)))


def headline(results: Results) -> str:
    def ratio(row: Comparison) -> float:
        return statistics.median(ratios(results, row))

    def ms(row: Comparison) -> str:
        return f"{statistics.median(values(results, row.ours)):.0f} ms"

    return textwrap.fill(
        "With policy, injection, scrubbing and audit all on, yett uses "
        f"{ratio(rows.KEEPALIVE):.2f} times HAProxy's CPU for a keep-alive request, "
        f"{ratio(rows.HTTP2):.2f} for HTTP/2, {ratio(rows.HANDSHAKE):.2f} for a new TLS connection "
        f"and {ratio(rows.DOWNLOAD):.2f} for a download. A sandbox starts and exits in "
        f"{ms(rows.LAUNCH)}, {ratio(rows.LAUNCH):.1f} times bubblewrap with no network. It adds "
        f"{ms(rows.REQUEST)} to a command that makes one HTTPS request, "
        f"{ratio(rows.REQUEST):.1f} times what bubblewrap adds.", 100,
        break_on_hyphens=False) + "\n"


def chart(results: Results) -> str:
    """A bar for each median, and a line for its range."""
    left, pitch, top = 450, 28, 44
    all_ratios = [ratios(results, row) for row in rows.CHARTED]
    scale = 330 / max(1.0, max(max(each) for each in all_ratios))
    bottom = top + pitch * len(all_ratios)
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="840" height="{bottom + 28}" '
             'font-family="sans-serif" font-size="13" fill="#222">',
             '<rect width="100%" height="100%" fill="#fff"/>',
             '<text x="12" y="24" font-weight="bold">What yett costs, as a multiple of its peer: '
             'median and range (less is better)</text>',
             f'<path d="M{left + scale:.0f} {top - 4}V{bottom + 4}" stroke="#999"/>',
             f'<text x="{left + scale:.0f}" y="{bottom + 18}" text-anchor="middle">the peer</text>']
    for i, (row, each) in enumerate(zip(rows.CHARTED, all_ratios)):
        y, median = top + i * pitch, statistics.median(each)
        low, high = left + max(0, min(each)) * scale, left + max(each) * scale
        parts += [f'<text x="{left - 10}" y="{y + 15}" text-anchor="end">{row.title} '
                  f'({row.peer})</text>',
                  f'<rect x="{left}" y="{y}" width="{median * scale:.0f}" height="20" '
                  'fill="#7fb0e0"/>',
                  f'<path d="M{low:.0f} {y + 10}H{high:.0f}" stroke="#222"/>',
                  f'<text x="{max(high, left + scale) + 6:.0f}" y="{y + 15}">{median:.2f}</text>']
    return "\n".join(parts) + "\n</svg>\n"


def replace_figures(page: Path, text: str) -> None:
    before, _, after = re.split(r"(?s)(?<=<!-- figures -->\n)(.*)(?=<!-- end of figures -->)",
                                page.read_text())
    page.write_text(f"{before}\n{text}\n{after}")


def report(results: Results, docs: bool) -> None:
    print("\n" + tables(results,
                        [row for row in rows.COMPARISONS + rows.BASELINES if ratios(results, row)],
                        [row for row in rows.BOUNDS if values(results, row.figure)]))
    missing = [row.title for row in rows.CHARTED if not ratios(results, row)]
    if docs and missing:
        raise SystemExit(f"the documentation is unchanged; not measured: {'; '.join(missing)}")
    if docs:
        replace_figures(ROOT / "docs/performance.md",
                        tables(results, rows.COMPARISONS, rows.BOUNDS))
        replace_figures(ROOT / "README.md", headline(results))
        (ROOT / "docs/performance.svg").write_text(chart(results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="a later file's workloads win")
    parser.add_argument("--docs", action="store_true", help="rewrite the documentation's figures")
    args = parser.parse_args()
    report({label: row for path in args.results
            for label, row in json.loads(path.read_text()).items()}, args.docs)


if __name__ == "__main__":
    main()
