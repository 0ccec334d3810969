"""An OpenAI-compatible server on loopback that answers as a test tells it to."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def says(content, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": content} | message, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": {"completion_tokens": 3}}, {}


def fails(status, message="no", **headers):
    return status, {"error": {"message": message}}, {k.replace("_", "-"): v for k, v in headers.items()}


@contextmanager
def stand_in(answer):
    """`answer` takes a request, and gives a status, a body and headers, or None to hang up."""
    state = SimpleNamespace(answer=answer, requests=[], keys=[], heads=[], over=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.requests.append(request)
            state.keys.append(self.headers["Authorization"])
            state.heads.append(f"{self.path}\n{self.headers}")
            if (answered := state.answer(request)) is None:
                return
            status, body, headers = answered
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in ({"Content-Type": "application/json"} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield state
        finally:
            state.over.set()
            server.shutdown()


def in_turn(*answers):
    """The last is given for ever."""
    waiting = list(answers)
    return lambda _: waiting.pop(0) if len(waiting) > 1 else waiting[0]
