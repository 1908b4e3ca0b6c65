"""Stands between the browser and a server, so that a test can pause or break a stream, and see
what the page has asked."""

import contextlib
import http.client
import json
import select
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.is_down:
            return
        if body:
            self.server.orders.append(json.loads(body))

        with contextlib.closing(http.client.HTTPConnection(*self.server.target)) as link:
            link.request(self.command, self.path, body or None, dict(self.headers))
            response = link.getresponse()
            self.send_response_only(response.status)
            for name, value in response.headers.items():
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                self.pass_on(response.read(), is_reply=bool(body))

    do_GET = do_POST = forward

    def pass_on(self, data, is_reply):
        relay = self.server
        marker = relay.pause_at
        if not is_reply or not marker:
            self.wfile.write(data)
            return

        cut = data.index(marker) + len(marker)
        self.wfile.write(data[:cut])
        while relay.pause_at and not relay.is_down:
            if select.select([self.connection], [], [], 0.02)[0]:
                relay.departures += 1
                return
        if not relay.is_down:
            self.wfile.write(data[cut:])


class Relay(ThreadingHTTPServer):
    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Handler)
        self.target, self.url = target, f"http://127.0.0.1:{self.server_port}"
        self.reset()

    def reset(self):
        self.orders = []
        self.pause_at = None  # replies pause after these bytes, until this is None again
        self.is_down = False
        self.departures = 0  # of the browser, from a paused reply


@contextlib.contextmanager
def relaying(target):
    with Relay(target) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.05]).start()
        try:
            yield relay
        finally:
            relay.shutdown()
