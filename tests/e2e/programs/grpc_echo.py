"""`server ADDRESS CERT KEY`, or `client secure|insecure TARGET`. Messages are plain bytes."""
import concurrent.futures
import pathlib
import queue
import sys

import grpc


def shout(requests, context):
    if dict(context.invocation_metadata()).get("x-key") != "the-real-key":
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "no key")
    context.set_trailing_metadata([("x-farewell", "bye")])
    for request in requests:
        yield request.upper()


def fail(_, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


def server(address, cert, key):
    methods = {"Shout": grpc.stream_stream_rpc_method_handler(shout),
               "Fail": grpc.unary_unary_rpc_method_handler(fail)}
    service = grpc.server(concurrent.futures.ThreadPoolExecutor(4),
                          [grpc.method_handlers_generic_handler("test.Echo", methods)])
    pair = pathlib.Path(key).read_bytes(), pathlib.Path(cert).read_bytes()
    service.add_insecure_port(f"{address}:80")
    service.add_secure_port(f"{address}:443", grpc.ssl_server_credentials([pair]))
    service.start()
    service.wait_for_termination()


def client(security, target):
    channel = (grpc.secure_channel(target, grpc.ssl_channel_credentials())
               if security == "secure" else grpc.insecure_channel(target))
    # Each message waits for the answer to the last, so buffering either direction deadlocks.
    outbox = queue.Queue()
    call = channel.stream_stream("/test.Echo/Shout")(iter(outbox.get, None), timeout=30)
    for word in (b"one", b"two", b"x" * 1_000_000):
        outbox.put(word)
        assert next(call) == word.upper()
    outbox.put(None)
    assert list(call) == []
    print(call.code().name, dict(call.trailing_metadata())["x-farewell"])
    for method in ("/test.Echo/Fail", "/test.Admin/Drop"):
        try:
            channel.unary_unary(method)(b"", timeout=30)
        except grpc.RpcError as error:
            print(error.code().name)


{"server": server, "client": client}[sys.argv[1]](*sys.argv[2:])
