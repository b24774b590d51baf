"""Made-up audit records, for the commands that read one."""
import datetime
import json

HOSTILE_TEXT = ("\x1b]0;title\x07\x1b[2J\r\n\x00\x7f\x9b31m\u202e"
                "</script><img src=x onerror=alert(1)><!--")
HOSTILE_NAME = HOSTILE_TEXT.replace("\x00", "")  # A line with a NUL in a field's name is skipped.


def event(seconds, type, /, sandbox="one", **fields):
    time = datetime.datetime(2026, 1, 2, 3) + datetime.timedelta(seconds=seconds)
    return {"v": 1, "ts": time.isoformat(timespec="milliseconds") + "Z", "sandbox": sandbox,
            "type": type, **fields}


def write_record(path, events):
    path.write_text("".join(json.dumps(one, ensure_ascii=False) + "\n" for one in events))
    return path


def sample_run():
    return [
        event(0, "lifecycle", event="start", command=["agent", "--fix"]),
        event(0.5, "dns", verdict="allow", name="llm.test", qtype="A"),
        event(1, "http", verdict="allow", method="POST", url="https://llm.test/v1/chat", status=200,
              duration_ms=1200, bytes_up=100, bytes_down=2048, secrets=["key"], complete=True),
        event(1, "llm", host="llm.test", provider="openai", model="m", input_tokens=1000,
              output_tokens=50, usd=0.25),
        event(2, "dns", verdict="deny", name="evil.test", qtype="A", count=7,
              reason="no rule allows this name", hint="--allow evil.test"),
        event(3, "http", verdict="deny", method="DELETE", url="https://llm.test/v1/files?a=b",
              status=403, reason="a deny rule matches"),
        event(4, "tcp", sandbox="two", verdict="allow", destination="db.test:5432", bytes_up=10,
              bytes_down=20),
        event(5, "syscall", verdict="deny", name="ptrace", pid=2),
        event(5, "resource", cpu_ms=2500, memory_bytes=1 << 20),
        event(6, "file", change="created", path="/work/out.txt", size=3),
        event(10, "resource", cpu_ms=3000, memory_bytes=2 << 20),
        event(10, "lifecycle", event="exit", status=0),
    ]
