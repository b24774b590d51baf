"""`server ADDRESS CERT KEY`, or `client URL`."""
import asyncio
import os
import ssl
import sys

import websockets


async def echo(socket):
    await socket.send("welcome")
    async for message in socket:
        await socket.send(message)


async def server(address, cert, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    async with websockets.serve(echo, address, 80):
        async with websockets.serve(echo, address, 443, ssl=context):
            await asyncio.Future()


async def client(url):
    async with websockets.connect(url) as socket:
        print(await socket.recv())
        for message in ("text", os.urandom(500_000)):
            await socket.send(message)
            assert await socket.recv() == message
    print(socket.close_code)


asyncio.run({"server": server, "client": client}[sys.argv[1]](*sys.argv[2:]))
