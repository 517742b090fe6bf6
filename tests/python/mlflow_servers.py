"""A real MLflow server on loopback, and a gateway to put in front of it."""

import contextlib
import http.client
import http.server
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from urllib.parse import urlsplit

import requests
from harness import PATIENCE


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


class Server:
    def __init__(self, uri):
        self.uri, self.session = uri, requests.Session()
        self.session.trust_env = False

    def get(self, path, /, **query):
        return self.session.get(f"{self.uri}/{path}", params=query)

    def post(self, endpoint, **message):
        answer = self.session.post(f"{self.uri}/api/2.0/mlflow/{endpoint}", json=message)
        answer.raise_for_status()
        return answer.json()

    def entries(self, experiment):
        found = self.get("api/2.0/mlflow/experiments/get-by-name", experiment_name=experiment)
        if not found.ok:
            return []
        ids = [found.json()["experiment"]["experiment_id"]]
        runs = self.post("runs/search", experiment_ids=ids).get("runs", [])
        return sorted((Entry(self, it) for it in runs), key=lambda it: it.name)


class Entry:
    def __init__(self, server, run):
        self.server, self.info = server, run["info"]
        self.id, self.name, self.status = (self.info[it] for it in ["run_id", "run_name", "status"])
        self.params, self.tags, self.latest = (
            {it["key"]: it["value"] for it in run["data"].get(kind, [])}
            for kind in ["params", "tags", "metrics"]
        )

    def curve(self, key):
        path = "api/2.0/mlflow/metrics/get-history"
        points = self.server.get(path, run_id=self.id, metric_key=key).json().get("metrics", [])
        return sorted((it["step"], it["value"]) for it in points)

    def artifact(self, name):
        answer = self.server.get("get-artifact", run_id=self.id, path=name)
        answer.raise_for_status()
        return answer.content


@contextlib.contextmanager
def real_server(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1"]
    command += ["--host=127.0.0.1", f"--port={port}", "--backend-store-uri=sqlite:///mlflow.db"]
    # With these it reaches for no other host, and starts no further processes.
    alone = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **alone},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        wait_for(lambda: "running on" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield Server(f"http://127.0.0.1:{port}")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Gateway(http.server.ThreadingHTTPServer):
    """Refuses connections until it is opened. Then `answer(request, forward)` gives each status
    and body, or `None` to hang up."""

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), Relay, bind_and_activate=False)
        self.server_bind()
        self.behind, self.uri = urlsplit(server.uri).netloc, f"http://127.0.0.1:{self.server_port}"
        self.requests, self.answer = [], None

    def open(self, answer=lambda request, forward: forward(), tls=None):
        self.answer = answer
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
            self.uri = self.uri.replace("http", "https")
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        if self.answer:
            self.shutdown()
        self.server_close()


class Relay(http.server.BaseHTTPRequestHandler):
    def relay(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        if answer := self.server.answer(self, self.forward):
            self.send_response(answer[0])
            self.send_header("Content-Length", str(len(answer[1])))
            self.end_headers()
            self.wfile.write(answer[1])

    do_GET = do_POST = do_PUT = do_CONNECT = relay

    def forward(self):
        with contextlib.closing(http.client.HTTPConnection(self.server.behind)) as connection:
            connection.request(self.command, self.path, self.body, dict(self.headers))
            answer = connection.getresponse()
            return answer.status, answer.read()

    def log_message(self, *_):
        pass
