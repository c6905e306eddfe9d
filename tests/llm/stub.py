"""An OpenAI-compatible server on loopback, whose answers and faults a test chooses."""

import json
import math
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(text, alternatives=None, tokens=100):
    top = [{"token": token, "logprob": math.log(p), "bytes": None} for token, p in (alternatives or {}).items()]
    logprobs = {"content": [{"token": text, "logprob": 0, "top_logprobs": top}]} if top else None
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "logprobs": logprobs}
    return 200, {"choices": [choice], "usage": {"total_tokens": tokens}}, {}


def error(status, message="no", code=None, **headers):
    return status, {"error": {"message": message, "code": code}}, {"retry-after-ms": "1"} | headers


class Stub:
    """`reply` gets the request's body with its `pair` and `key`, and returns the status, the body and the headers."""

    def __init__(self):
        self.requests, self.reply = [], lambda request: completion("3")


@contextmanager
def serving():
    stub = Stub()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request |= {"pair": json.loads(request["messages"][-1]["content"]), "key": self.headers["Authorization"]}
            stub.requests.append(request)
            status, body, headers = stub.reply(request)
            kind, data = ("text/html", body) if isinstance(body, str) else ("application/json", json.dumps(body))
            self.send_response(status)
            for name, value in (headers | {"Content-Type": kind, "Content-Length": len(data)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        stub.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield stub
        server.shutdown()
