"""A mail server and a webhook server on loopback."""

import email
import email.policy
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Inbox:
    """`mail` and `hooks` hold each message's `title` and `message`. `connections` are Airflow's, as JSON."""

    def __init__(self):
        self.mail, self.hooks, self.status = [], [], 200

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mail.append({"title": message["subject"], "message": message.get_body().get_content()})
        return "250 OK"


@pytest.fixture(scope="module")
def inbox():
    inbox = Inbox()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            inbox.hooks.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(inbox.status)
            self.end_headers()

    mail, hooks = Controller(inbox, "127.0.0.1", free_port()), HTTPServer(("127.0.0.1", 0), Hook)
    plain = {"disable_tls": True, "disable_ssl": True, "from_email": "relcascade@example.com"}
    hook = {"config": {"path": f"json://127.0.0.1:{hooks.server_port}/hook"}}
    inbox.connections = {
        "smtp_default": json.dumps({"conn_type": "smtp", "host": "127.0.0.1", "port": mail.port, "extra": plain}),
        "hook": json.dumps({"conn_type": "apprise", "extra": hook}),
    }
    mail.start()
    threading.Thread(target=hooks.serve_forever, daemon=True).start()
    yield inbox
    mail.stop()
    hooks.shutdown()
