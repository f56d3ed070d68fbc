"""examples/client.py against `idempost serve` at $API_URL, through a proxy that loses answers."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import unittest
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

CLIENT = Path(__file__).parent.parent / "examples/client.py"


class Proxy(BaseHTTPRequestHandler):
    def do_POST(self):
        test = self.server.test
        test.assertIn(self.headers["Idempotency-Key"], test.state.read_text())
        upstream = HTTPConnection(os.environ["API_URL"].removeprefix("http://"))
        body = self.rfile.read(int(self.headers["Content-Length"]))
        upstream.request("POST", self.path, body, dict(self.headers))
        answer = upstream.getresponse()
        body = answer.read()
        upstream.close()
        test.answers.append(json.loads(body))
        fault = test.faults.pop(0) if test.faults else None
        if fault == "kill":
            test.client.kill()
        if fault in ("kill", "reset"):
            return
        self.send_response(fault or answer.status)
        for name, value in answer.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class ClientTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.state, self.answers, self.faults = Path(folder.name, "order.json"), [], []
        self.proxy = HTTPServer(("127.0.0.1", 0), Proxy)
        self.proxy.test = self
        threading.Thread(target=self.proxy.serve_forever, daemon=True).start()
        self.addCleanup(self.proxy.server_close)
        self.addCleanup(self.proxy.shutdown)

    def run_client(self, quantity):
        url = f"http://127.0.0.1:{self.proxy.server_port}"
        command = [sys.executable, CLIENT, url, self.state, "sku-1", quantity]
        self.client = subprocess.Popen(
            command, env={"TOKEN": "alice"}, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        return self.client.communicate(timeout=60)[0].decode()

    def test_a_kill_a_reset_and_a_503_make_one_order(self):
        self.faults = ["kill", "reset", 503]
        self.assertEqual(self.run_client("2"), "")
        order = json.loads(self.run_client("2"))
        self.assertIn("orderId", order)
        self.assertEqual(self.answers, [order] * 4)

    def test_a_refusal_is_not_retried(self):
        self.run_client("2")
        self.assertIn("idempotency_key_reused", self.run_client("3"))
        self.assertEqual((self.client.returncode, len(self.answers)), (1, 2))


if __name__ == "__main__":
    unittest.main()
