"""Serves localstripe on loopback, and prints its URL.

Its own command listens on every interface, and keeps its data in a file that all users share.
"""

import socket

from aiohttp import web
from localstripe.resources import store
from localstripe.server import app

store.dump_to_disk = lambda: None
listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
web.run_app(app, sock=listener, print=None)
