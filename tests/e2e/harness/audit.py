"""Reading an audit file while it is being written."""
import json
import pathlib

from .process import PATIENCE, wait_until


def matches(event, wanted):
    return all(key in event and (value(event[key]) if callable(value) else event[key] == value)
               for key, value in wanted.items())


class Audit:
    """Events are chosen by their fields: each is given as a value, or as a predicate on it."""

    def __init__(self, path):
        self.path = pathlib.Path(path)

    @property
    def text(self):
        return self.path.read_text() if self.path.exists() else ""

    def events(self, **wanted):
        """The matching events written so far."""
        events = map(json.loads, self.text.split("\n")[:-1])
        return [event for event in events if matches(event, wanted)]

    def wait_for(self, number, timeout=PATIENCE, **wanted):
        """All the matching events, once there are at least `number`."""
        wait_until(lambda: len(self.events(**wanted)) >= number,
                   lambda: f"{number} of {wanted} in:\n{self.text[-6000:]}", timeout)
        return self.events(**wanted)

    def wait(self, **wanted):
        """The first matching event, once there is one."""
        return self.wait_for(1, **wanted)[0]
