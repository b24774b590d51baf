"""Launch suite: start-to-exit time of /bin/true in a sandbox, unpinned."""
import json
from pathlib import Path

from peers import Peer
from rig import Figures, Jobs, command, run


def launch(argv: list[str]) -> Figures:
    run("hyperfine", "-N", "--warmup", 2, "--min-runs", 10, "--max-runs", 200,
        "--export-json", "launch.json", " ".join(argv))
    result = json.loads(Path("launch.json").read_text())["results"][0]
    return {"wall_ms": result["median"] * 1e3, "cpu_ms": (result["user"] + result["system"]) * 1e3}


def jobs(peer: Peer, _seconds: int) -> Jobs:
    argv = command(peer)
    run(*argv, timeout=20)
    return {"true": lambda: launch(argv)}
