"""Runs tarn's commands in one process, which spares each the quarter second of a start.

$TARN_BATCH names the test binary of cmd/tarn, under the name tarn-batch. See cmd/tarn/batch_test.go.
"""

import base64
import json
import os
import subprocess
import threading


class Batch:
    def __init__(self) -> None:
        self.turn = threading.Lock()
        self.process: subprocess.Popen[bytes] | None = None
        self.surroundings: object = None

    def run(self, args: list[str]) -> subprocess.CompletedProcess[bytes] | None:
        """Returns None if there is no batch or it is busy. The command then needs a process of its own."""
        if "TARN_BATCH" not in os.environ or not self.turn.acquire(blocking=False):
            return None
        try:
            process = self.current()
            assert process.stdin
            assert process.stdout
            process.stdin.write(json.dumps(args).encode() + b"\n")
            process.stdin.flush()
            answer = process.stdout.readline()
            assert answer, f"tarn {args} crashed with status {process.wait()}"
        finally:
            self.turn.release()
        outcome = json.loads(answer)
        stdout, stderr = (base64.b64decode(outcome[name] or "") for name in ("Stdout", "Stderr"))
        return subprocess.CompletedProcess(args, outcome["Status"], stdout, stderr)

    def current(self) -> subprocess.Popen[bytes]:
        """Returns a process with the variables and the folder that a new one would have."""
        env = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
        if self.process is None or self.process.poll() is not None or self.surroundings != (env, os.getcwd()):
            self.close()
            self.process = subprocess.Popen([env["TARN_BATCH"]], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
            self.surroundings = env, os.getcwd()
        return self.process

    def close(self) -> None:
        if self.process is not None:
            self.process.communicate()
            self.process = None
