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


def reasoning_model(answer, reasoning_tokens=0):
    """Answers as OpenAI's reasoning models do: it refuses one field at a time, and reasons unseen."""

    def refuses(field, code, message):
        error = {"message": message, "type": "invalid_request_error", "param": field, "code": code}
        return 400, {"error": error}, {}

    def respond(request):
        if request.get("temperature", 1) != 1:
            message = (
                f"Unsupported value: 'temperature' does not support {request['temperature']} with this model."
            )
            return refuses(
                "temperature", "unsupported_value", f"{message} Only the default (1) value is supported."
            )
        for field in sorted({"top_p", "stop", "max_tokens"} & request.keys()):
            message = f"Unsupported parameter: '{field}' is not supported with this model."
            return refuses(field, "unsupported_parameter", message)
        if unknown := request.keys() - {"model", "messages", "temperature", "seed", "max_completion_tokens"}:
            return refuses(min(unknown), "unknown_parameter", f"Unknown parameter: '{min(unknown)}'.")
        spent = min(reasoning_tokens, request["max_completion_tokens"])
        status, body, headers = (
            says("", "length") if spent == request["max_completion_tokens"] else answer(request)
        )
        body["usage"] = {
            "completion_tokens": spent + 3,
            "completion_tokens_details": {"reasoning_tokens": spent},
        }
        return status, body, headers

    return respond
