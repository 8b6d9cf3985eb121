"""A relay before the S3 server, for the faults that S3 documents and this server cannot be made to show."""

import http.client
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Relay(ThreadingHTTPServer):
    """`cuts` is the number of large bodies that are still to be cut short."""

    cuts, refuses_deletes, has_conditions = 0, False, True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.url = port, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # an upload waits for its "100 Continue"

    def relay(self):
        self.close_connection = True
        relay, sent = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if relay.refuses_deletes and self.path.endswith("?delete"):
            keys = re.findall("<Key>.*?</Key>", sent.decode())
            faults = "".join(f"<Error>{key}<Code>AccessDenied</Code></Error>" for key in keys)
            return self.answer(200, f"<DeleteResult>{faults}</DeleteResult>")
        if not relay.has_conditions and "If-None-Match" in self.headers:
            return self.answer(501, "<Error><Code>NotImplemented</Code></Error>")
        link = http.client.HTTPConnection("127.0.0.1", relay.upstream)
        link.request(self.command, self.path, sent, dict(self.headers))
        reply = link.getresponse()
        body = reply.read()
        link.close()
        if relay.cuts and len(body) > 10_000:
            relay.cuts, body = relay.cuts - 1, body[:5000]
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def answer(self, status, text):
        self.send_response_only(status)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
