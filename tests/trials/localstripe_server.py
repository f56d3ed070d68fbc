"""Serves localstripe on loopback, at the port in the first argument.

Its own command listens on every interface, and keeps its data in a file that all users share.
"""

import sys

from aiohttp import web
from localstripe.resources import store
from localstripe.server import app

store.dump_to_disk = lambda: None
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
