"""Runs `tarn serve` for the length of a test."""

import contextlib
import json
import queue
import subprocess
import threading
from dataclasses import dataclass

import harness

PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Server:
    """The addresses of a running server, as host:port."""

    listen: str
    http: str


def drain(lines, log, started):
    """Keeps the whole log. Puts the Server in `started` once it serves, and None when the log ends."""
    for line in lines:
        log.append(line)
        with contextlib.suppress(json.JSONDecodeError):  # A refusal to start is plain text.
            entry = json.loads(line)
            if entry["msg"] == "serving":
                started.put(Server(entry["listen"], entry["http"]))
    started.put(None)


@contextlib.contextmanager
def serve(folder, *flags, env=None):
    """Serves a folder on free loopback ports. At the end the server must shut down cleanly."""
    command = [harness.required_file("TARN_BIN"), "serve", "--dir", folder]
    command += ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--log-json", *flags]
    log, started = [], queue.SimpleQueue()
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8", env=env
    ) as process:
        drainer = threading.Thread(target=drain, args=(process.stderr, log, started))
        drainer.start()
        try:
            server = started.get(timeout=PATIENCE_SECONDS)
            assert server, f"the server did not start: {''.join(log)}"
            yield server
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(PATIENCE_SECONDS)
            process.kill()
            drainer.join()
    assert process.returncode == 0, f"the server exited with {process.returncode}: {''.join(log)}"
