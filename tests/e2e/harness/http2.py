"""Either end of an HTTP/2 connection on a Wire, which sends whatever it is told to."""
import collections

from .process import need_module
from .wire import Fields


class Stream:
    """What has arrived on a stream. `reset` is the code of its RST_STREAM."""

    def __init__(self):
        self.headers, self.trailers, self.reset = None, None, None
        self.body = bytearray()
        self.ended = False
        self.stalled = False  # While set, its window is not reopened.

    @property
    def over(self):
        return self.ended or self.reset is not None

    @property
    def status(self):
        return int(self.headers[":status"])


class Http2:
    """`h2` is the library's state machine, for frames that there is no method for."""

    def __init__(self, wire, client):
        config = need_module("h2.config").H2Configuration(
            client, "latin-1", validate_outbound_headers=False, normalize_outbound_headers=False)
        self.wire = wire
        self.h2 = need_module("h2.connection").H2Connection(config)
        self.streams = collections.defaultdict(Stream)
        self.goaway = None
        self._requests = collections.deque()
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(2 ** 30)
        self.flush()

    def flush(self):
        self.wire.send(self.h2.data_to_send())

    def _note(self, event):
        kind = type(event).__name__
        stream = self.streams[getattr(event, "stream_id", 0)]
        if kind in ("RequestReceived", "ResponseReceived"):
            stream.headers = Fields(event.headers)
            self._requests.append(event.stream_id)
        elif kind == "TrailersReceived":
            stream.trailers = Fields(event.headers)
        elif kind == "DataReceived":
            stream.body += event.data
            if not stream.stalled:
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif kind == "StreamEnded":
            stream.ended = True
        elif kind == "StreamReset":
            stream.reset = event.error_code
        elif kind == "ConnectionTerminated":
            self.goaway = event.error_code

    def until(self, condition):
        self.flush()
        while not condition():
            if not (data := self.wire.read()):
                raise EOFError("the HTTP/2 connection closed")
            for event in self.h2.receive_data(data):
                self._note(event)
            self.flush()

    def wait(self, number):
        """The stream, once it has ended or been reset."""
        self.until(lambda: self.streams[number].over)
        return self.streams[number]

    def ask(self, method, url, headers=(), end=True):
        """Opens a stream and returns its number."""
        scheme, rest = url.split("://", 1)
        authority, _, path = rest.partition("/")
        number = self.h2.get_next_available_stream_id()
        self.h2.send_headers(number, [(":method", method), (":scheme", scheme),
                                      (":authority", authority), (":path", "/" + path), *headers],
                             end)
        self.flush()
        return number

    def get(self, url, headers=()):
        return self.wait(self.ask("GET", url, headers))

    def accept(self):
        """The number of the next request's stream."""
        self.until(lambda: self._requests)
        return self._requests.popleft()

    def send(self, number, data, end=False):
        while data:
            self.until(lambda: self.h2.local_flow_control_window(number) > 0)
            size = min(self.h2.local_flow_control_window(number), self.h2.max_outbound_frame_size)
            self.h2.send_data(number, data[:size])
            data = data[size:]
        if end:
            self.h2.end_stream(number)
        self.flush()

    def answer(self, number, body=b"", status=200, headers=(), end=True):
        self.h2.send_headers(number, [(":status", str(status)), *headers])
        self.send(number, body, end)
