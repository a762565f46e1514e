"""A server on loopback that takes webhooks."""

from http.server import BaseHTTPRequestHandler

from support.services import Mock


class Receiver(Mock):
    """A context manager. It answers `status`, and keeps each path, headers and body."""

    def __init__(self, status=204):
        super().__init__(Handler)
        self.status = status
        self.requests = []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(self.server.status)
        self.send_header("Content-Length", "0")
        self.end_headers()
        self.server.requests.append((self.path, self.headers, body))

    def log_message(self, *_):
        pass
