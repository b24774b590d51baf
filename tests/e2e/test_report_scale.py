"""The page of a million events. With -s, this prints the figures of docs/audit.md."""
import json
import random
import subprocess

from harness import need
from harness.browser import Browser
from harness.page import assert_totals_equal_summary
from harness.records import event


def varied_fields(chance, number):
    host, kind = f"h{chance.randrange(200)}.example.com", chance.random()
    if kind < 0.6:
        return {"type": "http", "request_id": f"{chance.getrandbits(64):016x}", "rule": host,
                "verdict": "deny" if kind < 0.03 else "allow", "method": "GET", "status": 200,
                "url": f"https://{host}/pkg/{chance.randrange(5000)}/index.json",
                "bytes_up": chance.randrange(999), "bytes_down": chance.randrange(99_999),
                "protocol": "HTTP/1.1", "duration_ms": number % 999 / 10, "complete": True}
    if kind < 0.75:
        return {"type": "dns", "verdict": "deny" if kind < 0.62 else "allow", "name": host}
    if kind < 0.93:
        return {"type": "syscall", "verdict": "allow", "path": f"/usr/lib/{chance.randrange(900)}",
                "name": "execve" if kind < 0.77 else "openat"}
    if kind < 0.96:
        return {"type": "llm", "host": "llm.example.com", "model": "m", "usd": number % 999 / 1e6,
                "input_tokens": chance.randrange(9999), "output_tokens": chance.randrange(999)}
    if kind < 0.98:
        return {"type": "file", "change": "created", "path": f"/work/src/{number}.c", "size": 9}
    return {"type": "resource", "cpu_ms": number, "memory_bytes": chance.randrange(1 << 30)}


def write_million(path):
    chance = random.Random(18)
    with path.open("w") as file:
        for number in range(1_000_000):
            one = {**event(number * 0.007, "", f"s{number % 5}"), **varied_fields(chance, number)}
            if number % 4 == 3:
                one["chain"] = {"v": 1, "id": "0" * 16, "seq": number, "sums": "0" * 16,
                                "hash": "0" * 64}
            print(json.dumps(one, separators=(",", ":")), file=file)


def test_the_totals_of_a_million_events_equal_the_summary(binary, yett, tmp_path):
    record, page = tmp_path / "audit.jsonl", tmp_path / "report.html"
    write_million(record)
    for command in (["log", "--summary"], ["learn"], ["report", "-o", page]):
        subprocess.run([need("time"), "-f", f"{command[0]}: %U + %S s of CPU, %M KiB", binary,
                        *command, record], stdout=subprocess.DEVNULL, check=True)
    with Browser(tmp_path / "profile") as browser:
        browser.call("Performance.enable")
        browser.open(page, timeout=120)
        metrics = {one["name"]: one["value"]
                   for one in browser.call("Performance.getMetrics")["metrics"]}
        print(f"{record.stat().st_size} bytes make a page of {page.stat().st_size},",
              f"which opens in {metrics['ProcessTime']:.1f} s of CPU")
        assert_totals_equal_summary(browser, yett, record)
        assert browser.errors == []
    assert page.stat().st_size < 20_000_000
    record.unlink()
