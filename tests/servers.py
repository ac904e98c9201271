"""Servers on loopback. The replies of those for S3 and the web can be delayed, refused or cut."""

import logging
import threading
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.utils import send_from_directory
from werkzeug.wrappers import Request, Response


class Server:
    """Each word in `faults` spoils one request of `method`: "error", "stall", "denied", "cut",
    "short", "busy", which asks for a second's wait, "trickle", "headers", which trickle too, or
    "shifted", which serves the range that starts a byte sooner."""

    def __init__(self, app):
        self._app, self.url = app, None
        self._lock = threading.Lock()
        self.is_closed = threading.Event()
        self.reset()

    def reset(self):
        self.faults, self.method, self.delay = [], "GET", 0
        self.sent = self._active = 0
        self.absent = 404  # the status of a file that is not there
        self.refuses = lambda request: False  # which requests are forbidden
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
        fault = "denied" if self.refuses(request) else fault
        self._wait()
        if fault == "shifted":
            first, last = map(int, environ["HTTP_RANGE"].removeprefix("bytes=").split("-"))
            environ["HTTP_RANGE"], fault = f"bytes={first - 1}-{last - 1}", None
        if fault == "busy":
            return Response(status=429, headers={"Retry-After": "1"})(environ, start_response)
        if fault == "stall":
            self.is_closed.wait(60)
        if fault == "headers":
            with suppress(OSError):  # The client hangs up.
                for byte in b"HTTP/1.1 200 OK\r\nPadding: " + b"0" * 100:
                    environ["werkzeug.socket"].send(bytes([byte]))
                    self.is_closed.wait(0.05)
        if fault in ("error", "stall", "denied", "headers"):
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
        if fault == "trickle":
            reply.response = (b"0" for _ in range(size) if not self.is_closed.wait(0.05))
        elif fault:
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


@contextmanager
def serving_ftp(folder: Path, password: str):
    """The address of an FTP server, for the user "me"."""
    with warnings.catch_warnings(action="ignore"):  # Python 3.11 warns of its use of asyncore.
        from pyftpdlib.authorizers import DummyAuthorizer
        from pyftpdlib.handlers import FTPHandler
        from pyftpdlib.ioloop import IOLoop
        from pyftpdlib.servers import FTPServer

    logging.getLogger("pyftpdlib").addHandler(logging.NullHandler())
    users = DummyAuthorizer()
    users.add_user("me", password, str(folder))
    handler = type("Handler", (FTPHandler,), {"authorizer": users, "auth_failed_timeout": 0})
    server, is_closed = FTPServer(("127.0.0.1", 0), handler, IOLoop()), threading.Event()

    def serve():
        while not is_closed.is_set():
            server.serve_forever(0.01, blocking=False, handle_exit=False)
        server.close_all()

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield f"127.0.0.1:{server.address[1]}"
    finally:
        is_closed.set()
        thread.join()


def s3_app():
    return create_backend_app("s3")


def folder_app(folder: Path):
    @Request.application
    def app(request):
        return send_from_directory(folder, request.path.lstrip("/"), request.environ)

    return app
