"""An S3 server and a web server on loopback, whose replies can be delayed, refused or cut."""

import logging
import threading
from contextlib import contextmanager
from pathlib import Path

from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.utils import send_from_directory
from werkzeug.wrappers import Request, Response


class Server:
    """Each word in `faults` spoils one request of `method`: "error", "stall", "cut" or "short"."""

    def __init__(self, app):
        self._app, self.url = app, None
        self._lock = threading.Lock()
        self.is_closed = threading.Event()
        self.reset()

    def reset(self):
        self.faults, self.method, self.delay = [], "GET", 0
        self.sent = self._active = 0
        self.absent = 404  # the status of a file that is not there
        self.hidden = []  # the headers that are left out of replies
        self.had_three_at_once = threading.Event()  # which ends the delays

    def _wait(self):
        with self._lock:
            self._active += 1
            if self._active > 2:
                self.had_three_at_once.set()
        self.had_three_at_once.wait(self.delay)
        with self._lock:
            self._active -= 1

    def __call__(self, environ, start_response):
        request = Request(environ)
        fault = self.faults.pop(0) if self.faults and request.method == self.method else None
        self._wait()
        if fault == "stall":
            self.is_closed.wait(60)
        if fault in ("error", "stall", "denied"):
            request.get_data()
            return Response(status=403 if fault == "denied" else 503)(environ, start_response)
        reply = Response.from_app(self._app, environ, buffered=True)
        if reply.status_code == 404:
            reply.status_code = self.absent
        for header in self.hidden:
            reply.headers.remove(header)
        size = len(reply.data)
        with self._lock:
            self.sent += size
        if fault:
            reply.data = reply.data[: size // 2]
            reply.content_length = size if fault == "cut" else size // 2
        return reply(environ, start_response)


@contextmanager
def serving(app):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server(app)
    listening = make_server("127.0.0.1", 0, server, threaded=True)
    server.url = f"http://127.0.0.1:{listening.port}"
    threading.Thread(target=listening.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        server.is_closed.set()
        listening.shutdown()
        listening.server_close()


def s3_app():
    return create_backend_app("s3")


def folder_app(folder: Path):
    @Request.application
    def app(request):
        return send_from_directory(folder, request.path.lstrip("/"), request.environ)

    return app
