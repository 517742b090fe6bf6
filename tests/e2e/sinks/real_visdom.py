"""Visdom's own server and client.

serve FOLDER       serves on the listening socket that is standard input
await PORT STEP    prints the loss's traces, once the server has that step
replay PORT LOG    gives the log to `replay_log`
"""

import json
import logging
import socket
import sys
import time

import tornado.httpserver
import tornado.ioloop
import visdom
from visdom.server.app import Application


def serve(folder):
    logging.disable(logging.ERROR)
    listener = socket.socket(fileno=0)
    app = Application(port=listener.getsockname()[1], env_path=folder)
    tornado.httpserver.HTTPServer(app).add_socket(listener)
    tornado.ioloop.IOLoop.current().start()


def connect(port):
    return visdom.Visdom(
        "http://127.0.0.1", port=int(port), use_incoming_socket=False, raise_exceptions=True
    )


def await_step(port, step):
    client, deadline = connect(port), time.monotonic() + 120
    while time.monotonic() < deadline:
        if client.win_exists("line/loss", env="paint"):
            traces = json.loads(client.get_window_data("line/loss", env="paint"))["content"]["data"]
            if any(trace["name"] == "step" and int(step) in trace["x"] for trace in traces):
                return traces
        time.sleep(0.05)
    sys.exit(f"step {step} never arrived")


def replay(port, log):
    connect(port).replay_log(log)


action = {"serve": serve, "await": await_step, "replay": replay}[sys.argv[1]]
json.dump(action(*sys.argv[2:]), sys.stdout)
