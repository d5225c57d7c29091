"""Drives the tarn binary, and keeps a plain model of what a table should hold."""

import datetime
import decimal
import json
import math
import operator
import os
import re
import struct
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from batch import Batch

BATCH = Batch()


def required_file(variable):
    """Returns the file that an environment variable names. Without it a test fails, and does not skip."""
    path = Path(os.environ.get(variable, ""))
    if not path.is_file():
        pytest.fail(f"${variable} must name a file. `.ci/run interop` sets it.", pytrace=False)
    return path.resolve()


def plain(value):
    """Returns a value as JSON can hold it exactly. Trino.java, Flink.java and Paimon.java do the same."""
    match value:
        case dict():
            return [plain(item) for item in value.values()]
        case list() | tuple():
            return [plain(item) for item in value]
        case float():
            return struct.unpack("q", struct.pack("d", math.nan if math.isnan(value) else value))[0]
        case decimal.Decimal():
            return f"{value:f}"
        case bytes():
            return value.hex()
        case uuid.UUID():
            return value.hex
        case str() if re.fullmatch(r"\w{8}(-\w{4}){3}-\w{12}", value):  # Some engines give a UUID as text.
            return plain(uuid.UUID(value))
        case datetime.datetime():
            return (value - datetime.datetime(1970, 1, 1, tzinfo=value.tzinfo and datetime.UTC)) // datetime.timedelta(
                microseconds=1
            )
        case datetime.date():
            return (value - datetime.date(1970, 1, 1)).days
        case datetime.time():
            return plain(datetime.datetime.combine(datetime.date(1970, 1, 1), value))
    return value


def tarn(*args, status=0, env=None, own_process=False):
    done = None if own_process or env is not None else BATCH.run([str(arg) for arg in args])
    if done is None:
        command = [required_file("TARN_BIN"), *args]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=300, env=env, check=False)
    assert done.returncode == status, f"tarn {args}: {done.stderr.decode()}"
    return done


class Table:
    """A Tarn table in a folder of its own."""

    name = "t"
    own_processes = False

    def __init__(self, folder, schema, key, *flags):
        self.folder = folder
        self.key = key
        self.run("create", "--schema", schema, "--key", ",".join(key), *flags)

    def run(self, verb, *args, status=0):
        return tarn(
            "--dir", self.folder / "data", verb, self.name, *args, status=status, own_process=self.own_processes
        )

    def report(self, verb, *flags):
        return json.loads(self.run(verb, "--json", *flags).stdout)

    def read(self, verb, *flags, status=0):
        return pa.ipc.open_stream(self.run(verb, "-o", "arrow", *flags, status=status).stdout).read_all()

    def scan(self, *flags):
        return self.read("scan", *flags)


class ModelTable(Table):
    """A table and, in a dict, the rows that it should hold. The columns are (Tarn's type, Arrow's) by name."""

    def __init__(self, folder, columns, key, *flags):
        super().__init__(folder, ", ".join(f"{name} {types[0]}" for name, types in columns.items()), key, *flags)
        self.types = {name: types[1] for name, types in columns.items()}
        self.model = {}

    def key_of(self, row):
        return tuple(row[name] for name in self.key)

    def upsert(self, rows, *flags):
        self.model.update((self.key_of(row), dict(row)) for row in rows)
        return self.run("upsert", self.input_file(rows, self.types), *flags)

    def delete(self, rows, *flags):
        for row in rows:
            del self.model[self.key_of(row)]
        return self.run("delete", self.input_file(rows, self.key), *flags)

    def input_file(self, rows, names):
        path = self.folder / "input.parquet"
        pq.write_table(
            pa.table({name: pa.array([row[name] for row in rows], self.types[name]) for name in names}), path
        )
        return path

    def churn(self, rows, changed):
        """Writes rows, then replaces and deletes some over two rounds, the second adding to the first's masks."""
        self.upsert(rows)
        self.upsert(changed[0::7], "--no-tier")
        self.delete(rows[1::7])
        self.upsert(changed[2::7])
        assert any(file["deleted"] for file in self.report("files")), "no file has a deletion vector"

    def expected(self, where=None):
        return [row for row in self.model.values() if where is None or where.matches(row)]


COMPARISONS = {"=": operator.eq, "<": operator.lt, ">=": operator.ge}


@dataclass(frozen=True)
class Where:
    """A filter on one column, which each engine spells in its own way. `op` is a comparison or "is null"."""

    column: str
    op: str
    value: object = None

    def matches(self, row):
        cell = row[self.column]
        if self.op == "is null":
            return cell is None
        return cell is not None and COMPARISONS[self.op](cell, self.value)

    def __str__(self):
        return f"{self.column} {self.op}" + ("" if self.value is None else f" {self.value!s:.40}")


def canonical(value):
    """Returns a form that is equal across engines for equal values, NaN too, and tells 0.0 from -0.0."""
    match value:
        case dict():
            return {name: canonical(item) for name, item in value.items()}
        case list() | tuple():
            return [canonical(item) for item in value]
        case float() | uuid.UUID() | decimal.Decimal():
            return str(value)
        case datetime.datetime():
            return value.isoformat()
    return value


def assert_same_rows(actual, expected):
    """Compares an Arrow table with a list of dicts, in any order of rows."""
    assert sorted(canonical(actual.to_pylist()), key=repr) == sorted(canonical(expected), key=repr)
