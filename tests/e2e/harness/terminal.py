"""A program on a pseudo-terminal, and the screen that a terminal emulator makes of its output."""
import fcntl
import os
import pty
import select
import struct
import termios

from .process import Server, need_module, wait_until


class Terminal(Server):
    """`output` has every byte that the program wrote."""

    def __init__(self, argv, columns=100, rows=30, **options):
        pyte = need_module("pyte")
        self.screen, self.output = pyte.Screen(columns, rows), b""
        self._emulator = pyte.ByteStream(self.screen)
        self._master, self._slave = pty.openpty()
        self.resize(columns, rows)
        self.first_modes = self.modes
        super().__init__(["setsid", "--ctty", *argv], stdin=self._slave, stdout=self._slave,
                         **options)

    def __exit__(self, *exception):
        self.read()  # A program that waits to write takes no signal.
        super().__exit__(*exception)
        os.close(self._master)
        os.close(self._slave)

    @property
    def modes(self):
        return termios.tcgetattr(self._slave)

    def read(self):
        while select.select([self._master], [], [], 0.01)[0]:
            data = os.read(self._master, 1 << 16)
            self.output += data
            self._emulator.feed(data)

    @property
    def text(self):
        self.read()
        return "\n".join(line.rstrip() for line in self.screen.display)

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, *texts):
        wait_until(lambda: all(text in self.text for text in texts),
                   lambda: f"{texts} on:\n{self.text}\n{self.stderr}")
