"""Usage: include_cycles.py FILE...

Fails if two subfolders of one folder include each other, directly or by way of others. A file that
lies in the folder itself counts as one step of such a cycle, together with its header. The build
checks the top-level folders. Run it from the root of the source tree.
"""
import collections
import pathlib
import re
import sys

INCLUDE = re.compile(r'^\s*#\s*include "([^"]+)"', re.MULTILINE)

# For each part of a folder, the parts that it includes, with one example of each.
Graph = dict[str, dict[str, str]]


def part_of(path: pathlib.Path, folder: pathlib.Path) -> str:
    """The subfolder that holds the file, with a final slash, or else the file's stem."""
    first, *rest = path.relative_to(folder).parts
    return f"{first}/" if rest else path.stem


def read_graphs(paths: list[pathlib.Path]) -> dict[pathlib.Path, Graph]:
    graphs: dict[pathlib.Path, Graph] = collections.defaultdict(dict)
    for path in paths:
        for name in INCLUDE.findall(path.read_text()):
            header = path.parent / name if (path.parent / name).exists() else pathlib.Path(name)
            folder = next(parent for parent in path.parents if parent in header.parents)
            if folder.parts:
                uses = graphs[folder].setdefault(part_of(path, folder), {})
                uses.setdefault(part_of(header, folder), f"{path} includes {header}")
    return graphs


def routes_from(graph: Graph, start: str) -> dict[str, list[str]]:
    """Each part that `start` leads to, with the fewest includes that lead there."""
    routes: dict[str, list[str]] = {start: []}
    queue = [start]
    for part in queue:
        for used, example in graph.get(part, {}).items():
            if used not in routes:
                routes[used] = [*routes[part], example]
                queue.append(used)
    return routes


def main(names: list[str]) -> int:
    found = False
    for folder, graph in sorted(read_graphs(sorted(map(pathlib.Path, names))).items()):
        routes = {part: routes_from(graph, part) for part in graph if part.endswith("/")}
        for one in routes:
            for other in routes:
                if one < other and other in routes[one] and one in routes[other]:
                    found = True
                    print(f"{folder}/{one} and {folder}/{other} include each other:",
                          *routes[one][other], *routes[other][one], sep="\n    ")
    return int(found)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
