"""A login server on the loopback whose refresh tokens work once, as OpenAI's and Anthropic's do.

It is also an HTTP proxy that answers for claude's fixed login address itself, and for no other.
"""

import base64
import json
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CLAUDE_HOST = "platform.claude.com"


def jwt(seconds_left):
    account = {"chatgpt_account_id": "account", "chatgpt_plan_type": "plus"}
    claims = {"exp": int(time.time() + seconds_left), "https://api.openai.com/auth": account}
    parts = (json.dumps(each).encode() for each in ({"alg": "none"}, claims, "unsigned"))
    return ".".join(base64.urlsafe_b64encode(each).decode().rstrip("=") for each in parts)


class LoginServer(ThreadingHTTPServer):
    """`received` lists the refresh tokens that came, and `valid` is the one that still works."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.valid, self.received, self.may_answer = "refresh-0", [], threading.Event()
        self.may_answer.set()
        self.certificate, key = folder / "login.pem", folder / "login.key"
        request = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
        ]
        request += ["-subj", f"/CN={CLAUDE_HOST}", "-addext", f"subjectAltName=DNS:{CLAUDE_HOST}"]
        files = ["-keyout", key, "-out", self.certificate]
        subprocess.run([*request, *files], check=True, capture_output=True)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(self.certificate, key)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        if self.path != f"{CLAUDE_HOST}:443":
            return self.send_error(403)
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            _Handler(inner, self.client_address, self.server)

    def do_POST(self):
        server = self.server
        token = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["refresh_token"]
        server.received.append(token)
        status, answer = 401, {"error": {"code": "refresh_token_reused"}}
        if token == server.valid:
            server.valid = f"refresh-{len(server.received)}"
            tokens = {"access_token": jwt(9999), "id_token": jwt(9999), "expires_in": 9999}
            status, answer = (
                200,
                tokens | {"refresh_token": server.valid, "scope": "user:inference"},
            )
            server.may_answer.wait()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body := json.dumps(answer).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
