"""Engines read several tables at one moment through a pin's catalog, while transactions move money between them."""

import base64
import concurrent.futures
import json
import random
import subprocess
import threading

import pyarrow as pa
import pytest
from pyiceberg.catalog.rest import RestCatalog

import serving
from harness import tarn

ACCOUNTS, OPENING = 16, 1000
TABLES = ["checking", "savings"]


def transact(server, amounts):
    """Adds amounts, by table and account, in one call of the RPC Transact."""
    messages = []
    for table, added in amounts.items():
        rows, sink = pa.table({"id": list(added), "balance": list(added.values())}), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write(rows)
        messages.append({"write": {"table": table}, "arrow_ipc": base64.b64encode(sink.getvalue()).decode()})
    command = ["grpcurl", "-plaintext", "-d", "@", server.listen, "tarn.v1.RowService/Transact"]
    sent = "\n".join(map(json.dumps, [*messages, {"commit": True}]))
    done = subprocess.run(command, input=sent, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def server(tmp_path):
    with serving.serve(tmp_path / "data") as running:
        for table in TABLES:
            flags = ["--key", "id", "--buckets", "4", "--merge", "aggregate", "--agg", "balance=sum"]
            tarn("--server", running.listen, "create", table, "--schema", "id long, balance long", *flags)
        transact(running, dict.fromkeys(TABLES, dict.fromkeys(range(ACCOUNTS), OPENING)))
        yield running


def test_spark_joins_two_tables_at_a_pin_while_transfers_run(server, spark):
    def run(*args):
        return tarn("--server", server.listen, *args, own_process=True).stdout.decode()

    stop, committed, seeded = threading.Event(), threading.Semaphore(0), random.Random(1)

    def transfer():
        # Money only leaves checking, so two tables from different moments cannot add up.
        while not stop.is_set():
            amount, (first, second, to) = seeded.randint(1, 50), seeded.sample(range(ACCOUNTS), 3)
            transact(server, {"checking": {first: -amount, second: -amount}, "savings": {to: 2 * amount}})
            committed.release()

    def await_a_new_transfer():
        while committed.acquire(blocking=False):
            pass
        for _ in range(2):  # The first may have committed already.
            assert committed.acquire(timeout=120), transferring.exception(timeout=0)

    query = """SELECT count(*), sum(c.balance + s.balance), sum(s.balance)
        FROM tarn_pin.default.checking c JOIN tarn_pin.default.savings s USING (id)"""
    saved = []
    with concurrent.futures.ThreadPoolExecutor() as pool:
        transferring = pool.submit(transfer)
        try:
            for _ in range(3):
                await_a_new_transfer()
                pin = json.loads(run("pin", "--json"))
                session, lines = spark.newSession(), run("connect", "spark", "--at", pin["id"])
                assert pin["catalog_url"] in lines
                exec(lines, {"spark": session})  # noqa: S102
                # Those lines have loaded checking. Savings is first loaded after more transfers, a round and a gc.
                await_a_new_transfer()
                for table in TABLES:
                    run("tier", table)
                    run("gc", table, "--older-than", "0s")
                accounts, total, in_savings = session.sql(query).first()
                assert (accounts, total) == (ACCOUNTS, 2 * ACCOUNTS * OPENING)
                other = RestCatalog("pin", uri=pin["catalog_url"]).load_table("default.savings").scan().to_arrow()
                assert sum(other["balance"].to_pylist()) == in_savings
                saved.append(in_savings)
                run("unpin", pin["id"])
        finally:
            stop.set()
        transferring.result()
    assert ACCOUNTS * OPENING < saved[0] < saved[1] < saved[2]
