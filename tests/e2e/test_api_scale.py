"""`yett api` with many sandboxes. YETT_API_SANDBOXES and YETT_API_CYCLES make it a measurement:

    YETT_API_SANDBOXES=1000 YETT_API_CYCLES=10000 pytest -s THIS_FILE
"""
import concurrent.futures
import os
import pathlib
import re
import statistics
import time

from harness import need_root, wait_until
from harness.process import descriptors, memory
from harness.sandboxes import CGROUPS, children_of, read_text

MIB = 1024 * 1024


def descendants(pid):
    children = map(int, read_text(f"/proc/{pid}/task/{pid}/children").split())
    return [pid, *(each for child in children for each in descendants(child))]


def pss(pid):
    return int(read_text(f"/proc/{pid}/smaps_rollup").split("\nPss:")[1].split()[0]) * 1024


def cgroups():
    """Each of yett's, with the pid in its name. os.walk passes over those that vanish meanwhile."""
    return {(path, int(match[1])) for path, _, _ in os.walk(CGROUPS)
            if (match := re.match(r"yett-(\d+)", os.path.basename(path)))}


def kill(service, box):
    assert service.call("DELETE", f"/sandboxes/{box['sandboxID']}").status == 204


def test_idle_sandboxes_are_small(api, binary):
    need_root()
    count = int(os.environ.get("YETT_API_SANDBOXES", 12))
    service = api(root=True)
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        boxes = list(threads.map(lambda _: service.create(timeout=3600), range(count)))
        supervisors = [entry["pid"] for entry in service.supervisors().values()]
        each = sum(pss(pid) for top in supervisors for pid in descendants(top)) / count
        print(f"{count} sandboxes, {each / MIB:.2f} MiB each")
        assert len(supervisors) == count
        assert each < 2 * MIB or b"__asan_init" in pathlib.Path(binary).read_bytes() or (
            b"__tsan_init" in pathlib.Path(binary).read_bytes())
        service.restart()
        assert {service.inside(box, "GET", "/health").status for box in boxes} == {204}
        list(threads.map(lambda box: kill(service, box), boxes))


def test_cycles_leave_nothing(api):
    need_root()
    service = api(root=True)
    seconds, supervisors, older_cgroups = [], set(), cgroups()

    def cycle(count):
        for _ in range(count):
            began = time.monotonic()
            box = service.create()
            seconds.append(time.monotonic() - began)
            supervisors.update(children_of(service.pid).values())
            kill(service, box)
        wait_until(lambda: "yett-supervisor" not in children_of(service.pid))

    def held():
        mounts = [read_text(f"/proc/{pid}/mountinfo") for pid in descendants(service.pid)]
        return [*map(descriptors, descendants(service.pid))], {*service.home.rglob("*")}, mounts

    def has_not_grown():
        """The first counts may include connections that were still being closed."""
        counts, *rest = held()
        return rest == first[1:] and all(now <= then for now, then in zip(counts, first[0]))
    cycle(2)
    first, first_bytes = [*held()], [*map(memory, descendants(service.pid))]
    cycle(int(os.environ.get("YETT_API_CYCLES", 10)))
    wait_until(has_not_grown, lambda: f"{first}, not {held()}")
    wait_until(lambda: not supervisors & {pid for _, pid in cgroups() - older_cgroups},
               "the cgroups to be removed")
    print(f"create takes {statistics.median(seconds) * 1000:.1f} ms; memory was {first_bytes}, "
          f"and is {[*map(memory, descendants(service.pid))]}")
