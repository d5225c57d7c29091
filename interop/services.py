"""Starts the servers that Tarn can be given, on free loopback ports."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow.fs
import pytest

PATIENCE_SECONDS = 120
KEY = "dummy"
REGION = "us-east-1"


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def free_range(count: int) -> int:
    """Returns the first of some free ports in a row, below those that the system gives to connections."""
    for first in range(20_000 + os.getpid() % 500 * count, 32_000, count):
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            for port in range(first, first + count):
                held.enter_context(socket.create_server(("127.0.0.1", port)))
            return first
    pytest.fail(f"no {count} ports in a row are free")


@contextlib.contextmanager
def running(program: str, flags: list[str], folder: Path, probe: Callable[[], object]) -> Iterator[None]:
    """Runs a program in a folder, and enters once probe raises no OSError. Without the program a test fails."""
    if not shutil.which(program):
        pytest.fail(f"{program} must be on the PATH. `.ci/run interop` installs it.", pytrace=False)
    log = folder / f"{program}.log"
    with (
        log.open("wb") as out,
        subprocess.Popen([program, *flags], cwd=folder, stdin=subprocess.DEVNULL, stdout=out, stderr=out) as process,
    ):
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while True:
                with contextlib.suppress(OSError):
                    probe()
                    break
                assert process.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield
        finally:
            process.kill()


@dataclass(frozen=True)
class S3:
    """A running S3 server, and its one bucket."""

    endpoint: str
    bucket: str = "tarn"

    @property
    def settings(self) -> dict[str, str]:
        """The variables that point a process here, and away from the user's own AWS settings."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": KEY,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @property
    def env(self) -> dict[str, str]:
        """A whole environment, for a child process."""
        return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | self.settings

    def files(self) -> pyarrow.fs.S3FileSystem:
        return pyarrow.fs.S3FileSystem(
            access_key=KEY, secret_key=KEY, region=REGION, endpoint_override=self.endpoint, allow_bucket_creation=True
        )

    def put(self, key: str, content: bytes) -> str:
        """Stores an object, and returns its URL."""
        with self.files().open_output_stream(f"{self.bucket}/{key}") as out:
            out.write(content)
        return f"s3://{self.bucket}/{key}"


@contextlib.contextmanager
def seaweedfs(folder: Path) -> Iterator[S3]:
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # Arrow's S3 client reads it in this process.
    identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": KEY}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.{port}" for part in ("master", "volume", "filer", "s3") for port in ("port", "port.grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ["server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.config=s3.json"]
    flags += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=32"]
    flags += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    flags += [f"-{name}={port}" for name, port in ports.items()]
    s3 = S3(f"http://127.0.0.1:{ports['s3.port']}")

    def store_something() -> None:
        socket.create_connection(("127.0.0.1", ports["s3.port"])).close()
        s3.files().create_dir(s3.bucket)
        # A new server takes its first object at once, and holds up the next until it has made its other volumes.
        for number in range(4):
            s3.put(f"ready-{number}", b"ready")
            time.sleep(0.25)

    with running("weed", flags, folder, store_something):
        yield s3
