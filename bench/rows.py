"""The rows of docs/performance.md. A figure is named SUITE/PEER/WORKLOAD:FIGURE."""
from typing import NamedTuple


class Comparison(NamedTuple):
    """Two figures that were measured in turns. Its target and aim bound their ratio."""
    title: str
    ours: str
    theirs: str
    unit: str
    peer: str
    target: float | None = None
    aim: float | None = None


class Bound(NamedTuple):
    title: str
    figure: str
    unit: str
    most: float | None = None
    least: float | None = None


PEERS = {"proxy": ("haproxy", "HAProxy"), "dns": ("unbound", "unbound"),
         "launch": ("bwrap", "bubblewrap"), "microvm": ("qemu", "bare QEMU")}


def versus(title: str, suite: str, figure: str, unit: str, *bounds: float) -> Comparison:
    peer, name = PEERS[suite]
    return Comparison(title, f"{suite}/yett/{figure}", f"{suite}/{peer}/{figure}", unit, name,
                      *bounds)


KEEPALIVE = versus("CPU a keep-alive request", "proxy", "keepalive:cpu_us", "µs", 0.6, 0.4)
HTTP2 = versus("CPU an HTTP/2 request", "proxy", "h2-to-h2:cpu_us", "µs", 0.75, 0.5)
HANDSHAKE = versus("CPU a new TLS connection", "proxy", "handshake:cpu_us", "µs", 0.9, 0.7)
DOWNLOAD = versus("CPU a downloaded GB", "proxy", "download:cpu_s_per_gb", "s", 0.8)
LAUNCH = versus("Launch to exit", "launch", "true:wall_ms", "ms", 2, 1.5)
REQUEST = versus("Time added to a command that makes one HTTPS request", "launch",
                 "request:added_ms", "ms", 3.5, 2)

CHARTED = [
    KEEPALIVE,
    versus("CPU a keep-alive request, HTTP/2 origin", "proxy", "keepalive-to-h2:cpu_us", "µs"),
    HTTP2,
    versus("CPU an HTTP/2 request, HTTP/1.1 origin", "proxy", "h2:cpu_us", "µs"),
    HANDSHAKE,
    DOWNLOAD,
    versus("CPU a downloaded GB, HTTP/2 origin", "proxy", "download-to-h2:cpu_s_per_gb", "s"),
    versus("Memory an idle connection", "proxy", "idle:kib_per_conn", "KiB", 1, 0.7),
    versus("Memory at rest", "proxy", "idle:rest_mib", "MiB", 1, 0.5),
    versus("CPU a DNS query, allowed", "dns", "local:cpu_us", "µs", 0.9, 0.6),
    versus("CPU a DNS query, denied", "dns", "nxdomain:cpu_us", "µs", 0.9, 0.6),
    LAUNCH,
    REQUEST,
]
COMPARISONS = [
    *CHARTED,
    Comparison("Launch to exit in an image", "launch/image/true:wall_ms", LAUNCH.ours, "ms",
               "no image", 1.25),
    Comparison("API: create from a pool", "api/yett/calls:pooled_ms", "api/yett/calls:bwrap_ms",
               "ms", "bubblewrap", 1),
    Comparison("API: create without a pool", "api/yett/calls:fresh_ms", "api/yett/calls:run_ms",
               "ms", "`yett run --image`", 1.25),
    Comparison("API: a command's round trip", "api/yett/calls:command_ms",
               "api/yett/calls:nsenter_ms", "ms", "nsenter", 2),
    versus("MicroVM: boot to first command, emulated", "microvm", "boot:wall_ms", "ms", 1.25),
    versus("MicroVM: restore to first command, emulated", "microvm", "restore:wall_ms", "ms", 1.5),
    versus("MicroVM: memory for each further clone (PSS)", "microvm", "clones:further_mib", "MiB"),
]
# With --baseline. They are printed, but are not in the documentation.
BASELINES = [
    Comparison(row.title, row.ours, row.ours.replace("/yett/", "/baseline/"), "ms", "baseline", 1)
    for row in (LAUNCH, REQUEST)
]
BOUNDS = [
    Bound("A request under 100,000 rules, against 10", "scale/yett/rules:ratio", "×", most=1.1),
    Bound("Loading and checking those rules", "scale/yett/rules:load_s", "s", most=1),
    Bound("The slowest request while they reload", "scale/yett/reload:max_us", "µs"),
    Bound("A first visit, against a warm new connection", "scale/yett/first-visit:ratio", "×", 3),
    Bound("Another client's p99 during first visits", "scale/yett/first-visit:bystander_p99_us",
          "µs"),
    Bound("Delay added at p99 to 5,000 metered streams", "scale/yett/streams:added_p99_us", "µs",
          most=1000),
    Bound("CPU a request with two workers, against one", "scale/yett/workers:ratio", "×", 1.15),
    Bound("Metering an event stream", "scale/yett/scanners:meter_gb_per_s", "GB/s", least=1),
    Bound("Metering a Gemini reply that is one JSON array", "scale/yett/scanners:array_gb_per_s",
          "GB/s"),
    Bound("Scrubbing 20 secrets", "scale/yett/scanners:scrub_gb_per_s", "GB/s", least=1),
    Bound("Memory for each of 10,000 idle identities", "scale/yett/identities:kib_each", "KiB", 4),
    Bound("A launch in an image of 10,000 files, against 1,000", "launch/yett/image-size:ratio",
          "×"),
    Bound("A launch with a workspace of 10,000 files, against 1,000",
          "launch/yett/workspace-size:ratio", "×"),
    Bound("API: 50 creates at once, without a pool", "api/yett/many:burst_ms", "ms"),
    Bound("API: a create beside 1,000 sandboxes, against 100", "api/yett/many:ratio", "×"),
    Bound("API: memory for each of 1,000 idle sandboxes (PSS)", "api/yett/many:idle_mib", "MiB", 2),
]

FIGURES = [*(side for row in COMPARISONS + BASELINES for side in (row.ours, row.theirs)),
           *(row.figure for row in BOUNDS)]
LABELS = {figure.partition(":")[0] for figure in FIGURES}
