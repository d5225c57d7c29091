"""pypaimon and Paimon's Java, each in one process that all the tests share.

$TARN_PAIMON names the folder that `.ci/install-paimon` filled.
"""

import contextlib
import json
import os
import pickle
import subprocess
import uuid
from pathlib import Path

import pyarrow as pa
import pytest

from harness import plain

SOURCES = Path(__file__).parent / "paimon"


def installed():
    folder = Path(os.environ.get("TARN_PAIMON", ""))
    if not (folder / "venv").is_dir():
        pytest.fail("$TARN_PAIMON must name a folder. `.ci/run interop` sets it.", pytrace=False)
    return folder


def lake(table):
    return str(table.folder / "data" / "lake")


def started(*command):
    """Either program ends when its input does."""
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def in_order(rows):
    return sorted(plain(rows), key=repr)


class PyPaimon:
    def __init__(self, process):
        self.process = process

    def call(self, verb, table, *arguments):
        pickle.dump((verb, lake(table), *arguments), self.process.stdin)
        self.process.stdin.flush()
        reply = pickle.load(self.process.stdout)
        assert isinstance(reply, bytes), reply
        return reply

    def read(self, table, where=None, options=None):
        reply = self.call("read", table, where and (where.column, where.op, where.value), options or {})
        return in_order(pa.ipc.open_stream(reply).read_all().to_pylist())

    def write(self, table, rows):
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, rows.schema) as writer:
            writer.write_table(rows)
        self.call("write", table, stream.getvalue().to_pybytes())


class Java:
    def __init__(self, process):
        self.process = process

    def call(self, verb, table, argument=None, options=None):
        self.process.stdin.write(json.dumps([verb, lake(table), options or {}, argument]).encode() + b"\n")
        self.process.stdin.flush()
        reply = json.loads(self.process.stdout.readline())
        assert "result" in reply, reply["error"]
        return reply["result"]

    def read(self, table, where=None, options=None):
        return in_order(self.call("read", table, where and [where.column, where.op, plain(where.value)], options))


class Stream:
    """A streaming reader in Paimon's Java, from the table's first snapshot, and the rows that its records add up to."""

    def __init__(self, java, table):
        self.java, self.table, self.rows = java, table, []
        self.name = str(uuid.uuid4())

    def poll(self):
        """Returns the records since the last call. Each retraction must be of a row that the reader holds."""
        records = self.java.call("stream", self.table, self.name)
        for kind, row in records:
            if kind in ("+I", "+U"):
                self.rows.append(row)
            else:
                assert row in self.rows, f"{kind} {row} retracts no row"
                self.rows.remove(row)
        assert in_order(self.rows) == in_order(self.table.expected())
        return records


@contextlib.contextmanager
def both(scratch):
    java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", installed() / "jars" / "*"]
    with (
        started(installed() / "venv" / "bin" / "python", SOURCES / "serve.py") as python_process,
        started(*java, SOURCES / "Paimon.java", scratch) as java_process,
    ):
        yield PyPaimon(python_process), Java(java_process)
