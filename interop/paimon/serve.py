"""Reads and writes tables with pypaimon, which needs an older pyarrow than the tests have, and so a process of its own.

Each request on standard input is a pickle of a function's name and its arguments, and each reply one of
an Arrow stream or of an error's text.
"""

import pickle
import sys
import traceback
from typing import Any

import pyarrow as pa
from pypaimon import CatalogFactory


def read(lake: str, where: tuple[str, str, Any] | None, options: dict[str, str]) -> bytes:
    builder = CatalogFactory.create({"warehouse": lake}).get_table("default.t").copy(options).new_read_builder()
    if where:
        column, op, value = where
        predicates = builder.new_predicate_builder()
        compare = {"=": predicates.equal, "<": predicates.less_than, ">=": predicates.greater_or_equal}
        builder = builder.with_filter(predicates.is_null(column) if op == "is null" else compare[op](column, value))
    rows = builder.new_read().to_arrow(builder.new_scan().plan().splits())
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write_table(rows)
    return stream.getvalue().to_pybytes()


def write(lake: str, stream: bytes) -> bytes:
    builder = CatalogFactory.create({"warehouse": lake}).get_table("default.t").new_batch_write_builder()
    writer = builder.new_write()
    writer.write_arrow(pa.ipc.open_stream(stream).read_all())
    builder.new_commit().commit(writer.prepare_commit())
    return b""


replies, sys.stdout = sys.stdout.buffer, sys.stderr
while sys.stdin.buffer.peek():
    verb, *request = pickle.load(sys.stdin.buffer)
    try:
        pickle.dump(read(*request) if verb == "read" else write(*request), replies)
    except Exception:  # noqa: BLE001 The test that asked fails with it, and the others go on.
        pickle.dump(traceback.format_exc(), replies)
    replies.flush()
