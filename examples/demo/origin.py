"""The demo's API: it wants $API_KEY, and carelessly repeats what it was sent."""
import http.server
import json
import os
import ssl


class Api(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        sent = self.headers.get("Authorization")
        is_right = sent == f"Bearer {os.environ['API_KEY']}"
        body = json.dumps({"key_is_right": is_right, "you_sent": sent}).encode() + b"\n"
        self.send_response(200 if is_right else 401)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("origin.crt", "origin.key")
server = http.server.ThreadingHTTPServer(("127.0.0.1", 443), Api)
server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
