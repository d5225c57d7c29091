"""Runs the examples of docs/clients.md against a server, with stock pyarrow and grpcurl."""

import base64
import functools
import json
import re
import struct
import subprocess
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import flight

import harness
import serving

PAGE = (Path(__file__).parent.parent / "docs" / "clients.md").read_text()
WRITE, READ, SECURE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
(GRPCURL,) = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
(SCHEMA,) = re.findall(r'tarn create orders --schema "(.*)" --key id', PAGE)
READER, WRITER = "reader-0123456789", "writer-0123456789"


def aimed(example, server):
    return example.replace("127.0.0.1:7420", server.listen)


def run(server, names, *examples):
    for example in examples:
        exec(aimed(example, server), names)  # noqa: S102
    return names


def get(page, **ticket):
    return page["client"].do_get(flight.Ticket(json.dumps({"table": "orders", **ticket}))).read_all()


@pytest.fixture
def folder(tmp_path):
    harness.tarn("--dir", tmp_path / "data", "create", "orders", "--schema", SCHEMA, "--key", "id")
    return tmp_path / "data"


@pytest.fixture
def server(folder):
    with serving.serve(folder) as running:
        yield running


@pytest.fixture
def page(server):
    """What the page's first example defines. It leaves the orders 1 and 2."""
    names = run(server, {}, WRITE)
    with names["client"]:
        yield names


def test_flight_writes_and_reads(server, page):
    run(server, page, READ)
    assert page["upserted"] == {"inserted": 3, "updated": 0, "deleted": 0, "unchanged": 0, "ignored": 0}
    assert page["deleted"]["deleted"] == 1
    assert (page["first"]["id"], page["first"]["already_committed"]) == ("order-1", False)
    assert page["again"] == page["first"] | {"already_committed": True}
    assert page["still_open"].to_pylist() == [{"id": 1, "total": 9.5}]
    assert page["tables"] == [[b"default", b"orders"]]
    assert page["columns"] == ["id", "status", "total"]


def test_flight_errors_write_nothing(page):
    put = functools.partial(page["put"], page["client"])

    def orders(ids, status="new"):
        return pa.table({"id": ids, "status": [status] * len(ids), "total": [0.0] * len(ids)})

    with pytest.raises(pa.ArrowInvalid, match='column "id"'):
        put(page["orders"], orders([*range(100_000), None]))
    with pytest.raises(pa.ArrowException, match="larger than max"):
        put(page["orders"], orders(range(40_000), "x" * 1000))
    with pytest.raises(pa.ArrowKeyError, match="missing"):
        put(flight.FlightDescriptor.for_path("missing"), orders([1]))
    with pytest.raises(pa.ArrowKeyError, match="missing"):
        get(page, table="missing")
    with pytest.raises(pa.ArrowInvalid, match="filter"):
        get(page, filter="id = 1")
    assert sorted(get(page)["id"].to_pylist()) == [1, 2]


def test_a_put_that_states_its_rows_is_refused_after_an_exception(page):
    rows = page["rows"].set_column(0, "id", pa.array([7, 8, 9]))
    command = flight.FlightDescriptor.for_command(json.dumps({"table": "orders", "rows": 6}))
    writer, _ = page["client"].do_put(command, rows.schema)

    def fail_halfway():
        with writer:
            writer.write_table(rows)
            raise ZeroDivisionError

    with pytest.raises(pa.ArrowInvalid, match="ended after 3 of the 6 rows"):
        fail_halfway()
    assert sorted(get(page)["id"].to_pylist()) == [1, 2]


def test_flight_carries_a_million_rows(folder, page):
    ids = pa.array(range(1_000_000))
    status = pc.bit_wise_and(ids, 1023).cast(pa.string())
    rows = pa.table({"id": ids, "status": status, "total": ids.cast(pa.float64())})
    counts = page["put"](page["client"], page["orders"], rows.set_column(1, "status", status.dictionary_encode()))
    assert (counts["inserted"], counts["updated"]) == (999_998, 2)
    assert get(page).sort_by("id").columns == rows.columns
    harness.tarn("--dir", folder, "tier", "orders")
    assert get(page, lake_only=True).sort_by("id").columns == rows.columns


def test_flight_with_tls_and_tokens(folder, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    openssl = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=tarn"
    subprocess.run([*openssl.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True)
    Path("tokens.txt").write_text(f"read {READER}\nwrite {WRITER}\n")
    secure = folder.with_name("secure")
    harness.tarn("--dir", secure, "create", "orders", "--schema", SCHEMA, "--key", "id")
    with serving.serve(secure, "--tls-cert", "cert.pem", "--tls-key", "key.pem", "--tokens", "tokens.txt") as server:
        for token, error in [("unknown", flight.FlightUnauthenticatedError), (READER, flight.FlightUnauthorizedError)]:
            monkeypatch.setenv("TARN_TOKEN", token)
            with pytest.raises(error, match="token"):
                run(server, page, SECURE)
        with pytest.raises(flight.FlightUnauthenticatedError):
            get(page)
        monkeypatch.setenv("TARN_TOKEN", WRITER)
        run(server, page, SECURE)
        page["client"].close()
    assert page["upserted"]["inserted"] == 3
    harness.assert_same_rows(page["everything"], page["rows"].to_pylist())


def test_grpcurl_gets_the_masks_of_a_file(folder, server, page):
    harness.tarn("--dir", folder, "tier", "orders")
    position = get(page, lake_only=True)["id"].to_pylist().index(2)
    page["put"](page["client"], page["delete"], pa.table({"id": [2]}))
    done = subprocess.run(["sh", "-ec", aimed(GRPCURL, server)], capture_output=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr.decode()
    reply = json.loads(done.stdout)
    (mask,) = reply["lakeDv"]
    assert [mask["file"]] == get(page, table="orders$files")["path"].to_pylist()
    # Roaring's cookie and one container, its key and its count less one, its offset, and its one value.
    assert base64.b64decode(mask["positions"]) == struct.pack("<IIHHIH", 12346, 1, 0, 0, 16, position)
    assert int(reply["endOffset"]) == int(reply["startOffset"]) + 1
