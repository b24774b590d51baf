"""Steady requests through a gateway, while a test does something to it."""
import threading
import time

from .process import PATIENCE


class Load:
    """Each thread calls step() until the `with` ends, or until step() returns False.

    `count` is how many steps were done. An exception in one fails the test.
    """

    def __init__(self, *steps, pause=0.002):
        self._stopping, self._pause = threading.Event(), pause
        self._done, self._errors = [], []
        self._threads = [threading.Thread(target=self._repeat, args=[step]) for step in steps]

    @property
    def count(self):
        return len(self._done)

    def _repeat(self, step):
        deadline = time.monotonic() + 10 * PATIENCE
        try:
            while not self._stopping.wait(self._pause) and time.monotonic() < deadline:
                if step() is False:
                    return
                self._done.append(step)
        except Exception as error:
            self._errors.append(error)

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        if self._errors:
            raise self._errors[0]
