"""pypaimon and Paimon's Java read Tarn's Paimon tables, and Tarn takes in what Paimon's Java does to them."""

import datetime as dt
import math
from decimal import Decimal

import pyarrow as pa
import pytest

import paimon_engines
from harness import ModelTable, Where, plain, tarn
from paimon_engines import Stream, in_order

LONG, STRING = ("long", pa.int64()), ("string", pa.string())
DECLARED_LEVELS = 32
MOMENTS = [
    dt.datetime(1969, 12, 31, 23, 59, 59, 999999),
    dt.datetime(2024, 2, 29, 12, 30),
    dt.datetime(2024, 3, 1, 0, 0, 1, 5000),
]

# Each column's types, and values in ascending order.
EXACT = {
    "flag": (("boolean", pa.bool_()), [False, True]),
    "small": (("int", pa.int32()), [-(2**31), -1, 0, 7, 2**31 - 1]),
    "large": (LONG, [-(2**63), -1, 2**40, 2**63 - 1]),
    "cents": (("decimal(9,2)", pa.decimal128(9, 2)), [Decimal("-9999999.99"), Decimal("-0.05"), Decimal("12.30")]),
    "money": (("decimal(18,0)", pa.decimal128(18, 0)), [Decimal(1 - 10**18), Decimal(0), Decimal(128)]),
    "huge": (("decimal(38,3)", pa.decimal128(38, 3)), [Decimal("-" + "9" * 35 + ".999"), Decimal("-0.128"), Decimal("0.000"), Decimal("0.128")]),
    "day": (("date", pa.date32()), [dt.date(1900, 1, 1), dt.date(1970, 1, 1), dt.date(2024, 2, 29)]),
    "moment": (("timestamp", pa.timestamp("us")), MOMENTS),
    "instant": (("timestamptz", pa.timestamp("us", "UTC")), [moment.replace(tzinfo=dt.UTC) for moment in MOMENTS]),
    "text": (STRING, ["", " ", "7 bytes", "8 bytes!", "a/b=c%d:e", "long " * 60, "é日本😀"]),
    "raw": (("binary", pa.binary()), [b"", b"\x00", b"\x7f" * 9, b"\xff" * 80]),
}  # fmt: skip
INEXACT = {
    "single": (("float", pa.float32()), [-math.inf, -1.5, 0.25, 3.0]),
    "real": (("double", pa.float64()), [-1e300, -0.0, 2.5, math.nan]),
}
NESTED = {
    "items": (("list<int>", pa.list_(pa.int32())), [[], [1, None, 3]]),
    "pairs": (("map<string, long>", pa.map_(pa.string(), pa.int64())), [[], [("a", 1), ("b", None)]]),
    "point": (
        ("struct<x int, tags list<string>>", pa.struct([("x", pa.int32()), ("tags", pa.list_(pa.string()))])),
        [{"x": 1, "tags": ["a", None]}, {"x": None, "tags": None}],
    ),
}


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    with paimon_engines.both(tmp_path_factory.mktemp("paimon")) as started:
        yield started


@pytest.fixture
def java(engines):
    return engines[1]


@pytest.fixture
def agree(engines):
    def check(table, *filters):
        for where in (None, *filters):
            for engine in engines:
                assert engine.read(table, where) == in_order(table.expected(where)), f"{type(engine).__name__}: {where}"
        assert in_order(table.scan().to_pylist()) == in_order(table.expected())

    return check


def create(folder, columns, key, *flags):
    return ModelTable(folder, columns, key, "--format", "paimon", "--set", "compaction.enabled=false", *flags)


def pairs(folder, *flags):
    """Returns a table with deletion vectors, after three rounds."""
    table = create(folder, {"id": LONG, "v": STRING}, ["id"], *flags)
    table.churn(*([{"id": i, "v": v} for i in range(40)] for v in ("old", "new")))
    return table


def test_every_type_through_both_compactions(tmp_path, java, agree):
    columns = EXACT | INEXACT | NESTED
    table = create(tmp_path, {"id": LONG} | {name: c[0] for name, c in columns.items()}, ["id"], "--buckets", "3")

    def rows(shift):
        return [
            {"id": i} | {name: [*values, None][(i + shift) % (len(values) + 1)] for name, (_, values) in columns.items()}
            for i in range(60)
        ]  # fmt: skip

    table.churn(rows(0), rows(1))
    filters = [Where(name, "=", values[1]) for name, (_, values) in EXACT.items()]
    agree(
        table, Where("id", "=", 14), Where("id", "=", 8), Where("single", ">=", 3.0), Where("text", "is null"), *filters
    )

    before = table.scan("--rowid").sort_by("id")
    java.call("compact", table)
    table.run("tier")
    assert len(table.report("files")) == 3
    assert in_order(table.scan("--rowid").to_pylist()) == in_order(before.to_pylist())
    table.upsert(rows(2)[::3])
    agree(table, *filters[::5])
    table.run("compact", "--full")
    agree(table)
    Stream(java, table).poll()
    table.run("verify")


@pytest.mark.parametrize("name", EXACT)
def test_keys_hash_and_name_folders_as_in_paimon(tmp_path, java, agree, name):
    types, values = EXACT[name]
    part_types, parts = EXACT["flag" if name == "raw" else name]
    table = create(
        tmp_path, {"k": types, "p": part_types, "v": LONG}, ["k", "p"], "--buckets", "7", "--partition-by", "p"
    )
    rows = [{"k": k, "p": parts[(i + j) % len(parts)], "v": 0} for i, k in enumerate(values) for j in range(2)]
    table.upsert(rows)
    table.upsert([row | {"v": 1} for row in rows[::2]])
    # A reader looks for a key in its bucket alone.
    agree(table, *(Where("k", "=", k) for k in values), Where("p", ">=", parts[1]))
    Stream(java, table).poll()


def test_more_rounds_than_levels_and_an_evolved_schema(tmp_path, java, agree):
    columns = {"region": STRING, "id": LONG, "n": ("int", pa.int32()), "old": STRING, "price": EXACT["cents"][0]}
    table = create(
        tmp_path, columns, ["region", "id"], "--buckets", "2", "--bucket-key", "id", "--partition-by", "region"
    )

    def alter(name, new_name, new_type, *words):
        table.run("alter", *words)
        table.types = {new_name if n == name else n: t for n, t in table.types.items()} | {new_name: new_type}
        table.types.pop(None, None)
        for key, row in table.model.items():
            renamed = {new_name if n == name else n: v for n, v in row.items()}
            table.model[key] = {n: renamed.get(n) for n in table.types}

    for n in range(DECLARED_LEVELS + 6):
        if n == 10:
            alter("n", "n", pa.int64(), "widen", "n", "long")
            alter("old", None, None, "drop", "old")
        elif n == 20:
            alter("old", "old", pa.string(), "add", "old string")
            alter("price", "cost", pa.decimal128(9, 2), "rename", "price", "cost")
            alter("cost", "cost", pa.decimal128(24, 2), "widen", "cost", "decimal(24,2)")
        # Each round's files span all the others', and keep rows that no later round replaces.
        ids = [*range(-100 - 6 * n, -94 - 6 * n), *range(n % 5, 20, 5), *range(100 + 6 * n, 106 + 6 * n)]
        values = {"n": -n, "old": f"round {n}", "price": Decimal(n * 100 + 1).scaleb(-2)}
        values["cost"] = values["price"]
        rows = [{"region": region, "id": i} | values for region in ("east", "west") for i in ids]
        table.upsert([{name: row[name] for name in table.types} for row in rows])
    table.delete([{"region": "east", "id": i} for i in (3, 100, -100)])
    assert max(java.call("levels", table)) >= DECLARED_LEVELS
    filters = [Where("id", "=", i) for i in (3, 4, 320)] + [Where("id", "<", 0), Where("region", "=", "west")]
    filters += [Where("n", "<", -5), Where("old", "is null"), Where("cost", ">=", Decimal("7.01"))]
    agree(table, *filters)

    java.call("compact", table)
    java.call("drop-partition", table, {"region": "west"})
    table.model = {key: row for key, row in table.model.items() if row["region"] != "west"}
    table.run("tier")
    assert len(table.report("files")) == 2
    table.run("get", "west", "4", status=3)
    table.upsert([table.model["east", 4] | {"region": region, "n": 2**40} for region in ("east", "west")])
    agree(table, *filters[:3])
    Stream(java, table).poll()
    table.run("verify")


def test_paimons_writes_are_adopted_or_reverted(tmp_path, java, agree):
    table = pairs(tmp_path, "--buckets", "2")
    java.call("set-option", table, ["snapshot.time-retained", "2 h"])
    java.call("delete", table, plain([table.model.pop((i,)) for i in (0, 3)]))
    table.run("tier")
    table.run("get", "3", status=3)
    agree(table)

    # These stay at level 0, where Paimon's own readers do not see them yet.
    table.model |= {(i,): {"id": i, "v": "theirs"} for i in (4, 50)}
    java.call("upsert", table, [[4, "theirs"], [50, "theirs"]], {"write-only": "true"})
    java.call("delete", table, plain([table.model.pop((5,))]), {"write-only": "true"})
    assert b"has yet to merge" in table.run("tier", status=1).stderr
    table.run("recover", "--adopt", "--yes")
    agree(table)
    stream = Stream(java, table)
    stream.poll()

    java.call("add-column", table, "extra")
    java.call("upsert", table, [[6, "theirs", 1]])
    java.call("compact", table)
    assert b'column "extra" was added' in table.run("tier", status=1).stderr
    table.run("recover", "--revert", "--yes")
    stream.poll()
    # The compaction removed the files that are back now, and expiry must not delete them.
    table.upsert([{"id": 7, "v": "after"}])
    table.upsert([{"id": 9, "v": "after"}])
    java.call("expire", table)
    agree(table)
    table.run("verify")


def test_tags_expiry_and_rollback(tmp_path, engines, java, agree):
    table = pairs(tmp_path, "--set", "snapshot.retention=0s")
    java.call("tag", table, "kept")
    tagged, tagged_id = in_order(table.expected()), table.report("status")["snapshot_id"]
    table.upsert([{"id": 0, "v": "later"}])
    table.run("compact", "--full")
    table.run("gc", "--older-than", "0s")
    for engine in engines:
        assert engine.read(table, options={"scan.tag-name": "kept"}) == tagged
    assert in_order(table.scan("--snapshot", tagged_id).to_pylist()) == tagged

    # Tarn's snapshot outlives an expiry of all but Paimon's compaction.
    table.upsert([{"id": 2, "v": "later"}])
    java.call("compact", table)
    java.call("expire", table)
    agree(table)
    table.run("tier")

    table.run("alter", "set", "snapshot.retention=1h")
    earlier = int(table.report("status")["snapshot_id"])
    for i in (3, 4):
        table.upsert([{"id": i, "v": "rolled back"}])
    java.call("roll-back", table, earlier)
    assert b"rolled the table back" in table.run("tier", status=1).stderr
    assert in_order(table.scan().to_pylist()) == in_order(table.expected())
    assert b"expire" not in table.run("recover", "--revert", "--yes").stdout
    agree(table)
    java.call("expire", table)
    table.run("gc", "--older-than", "0s")
    agree(table)
    table.run("verify")


@pytest.mark.parametrize("stance", ["--revert", "--adopt"])
def test_expiry_spares_what_comes_back_after_a_rollback(tmp_path, java, agree, stance):
    table = create(tmp_path, {"id": LONG, "v": STRING}, ["id"])
    table.upsert([{"id": i, "v": "first"} for i in range(4)])
    first = dict(table.model)
    for i in (1, 2):
        table.upsert([{"id": i + k, "v": "rolled back"} for k in range(4)])
    stream = Stream(java, table)
    stream.poll()
    java.call("roll-back", table, 1)
    # Paimon's compaction of this gets the id that Tarn's last snapshot had.
    java.call("upsert", table, [[50, "theirs"]])
    java.call("compact", table)
    if stance == "--adopt":
        table.model = first | {(50,): {"id": 50, "v": "theirs"}}
    assert b"The snapshots before 3 expire" in table.run("recover", stance, "--dry-run").stdout
    table.run("recover", stance, "--yes")
    stream.poll()
    java.call("expire", table)
    agree(table)
    table.run("verify")


def test_reads_outlive_a_rollback_and_an_orphan_cleanup(tmp_path, java):
    table = pairs(tmp_path)
    table.upsert([{"id": 3, "v": "rolled back"}])
    java.call("roll-back", table, 1)
    table.run("tier", status=1)
    java.call("expire", table)
    assert in_order(table.scan().to_pylist()) == in_order(table.expected())
    assert b"rolled the table back" in table.run("tier", status=1).stderr


def test_pypaimons_files_are_adopted_by_their_columns_names(tmp_path, engines):
    point = pa.struct([("x", pa.int64()), ("y", pa.string())])
    table = create(tmp_path, {"id": LONG, "v": STRING}, ["id"])
    table.upsert([{"id": i, "v": "ours"} for i in range(3)])
    table.run("alter", "add", "points list<struct<x long, y string>>")
    rows = [{"id": i, "v": "theirs", "points": [{"x": i, "y": "b"}]} for i in (1, 7)]
    columns = [pa.field("id", pa.int64(), nullable=False), ("v", pa.string()), ("points", pa.list_(point))]
    engines[0].write(table, pa.Table.from_pylist(rows, pa.schema(columns)))
    table.run("tier", status=1)
    table.run("recover", "--adopt", "--yes")
    expected = in_order(rows + [{"id": i, "v": "ours", "points": None} for i in (0, 2)])
    assert in_order(table.scan().to_pylist()) == expected
    for engine in engines:
        assert engine.read(table) == expected


def test_a_stream_replays_to_the_table(tmp_path, java):
    table = create(tmp_path, {"id": LONG, "v": STRING}, ["id"])
    stream = Stream(java, table)
    table.upsert([{"id": i, "v": "old"} for i in range(4)])
    assert stream.poll() == [["+I", [i, "old"]] for i in range(4)]
    assert len(java.call("stream", table, options={"scan.snapshot-id": "1"})) == 4
    (first,) = (tmp_path / "data/lake/default.db/t/bucket-0").glob("changelog-*")
    assert first.stat().st_nlink == 2, "the first load was written twice"
    assert b"_VALUE_KIND" in tarn("inspect", first).stdout

    table.upsert([{"id": 1, "v": "passing"}, {"id": 4, "v": "new"}], "--no-tier")
    table.upsert([{"id": 1, "v": "new"}], "--no-tier")
    table.delete([{"id": 2}])
    assert stream.poll() == [["-U", [1, "old"]], ["+U", [1, "new"]], ["-D", [2, "old"]], ["+I", [4, "new"]]]
    assert java.read(table, options={"incremental-between": "1,2"}) == [[1, "new"], [4, "new"]]
    table.run("compact", "--full")
    assert stream.poll() == []

    java.call("delete", table, plain([table.model.pop((0,))]))
    table.run("tier")
    assert stream.poll() == [["-D", [0, "old"]]]
    java.call("upsert", table, [[1, "theirs"], [9, "theirs"]])
    table.run("recover", "--revert", "--yes")
    assert stream.poll()[-3:] == [["-U", [1, "theirs"]], ["+U", [1, "new"]], ["-D", [9, "theirs"]]]

    table.run("alter", "add", "w string not null default x")
    table.run("tier")
    table.model = {key: row | {"w": "x"} for key, row in table.model.items()}
    stream = Stream(java, table)
    assert stream.poll()[-2:] == [["-U", [4, "new", None]], ["+U", [4, "new", "x"]]]

    table.run("truncate", "--yes")
    table.model = {}
    assert {kind for kind, _ in stream.poll()} == {"-D"}
    table.run("verify")


def test_paimons_expiry_takes_changelogs_and_no_rows(tmp_path, java, agree):
    table = pairs(tmp_path)
    java.call("tag", table, "kept")
    table.upsert([{"id": 50, "v": "last"}])
    java.call("expire", table)
    agree(table)
    table.run("verify")
    assert b"unreadable" not in table.run("gc", "--older-than", "0s").stdout
    assert java.call("stream", table, options={"scan.snapshot-id": "4"}) == [["+I", [50, "last"]]]


def test_a_moved_table_streams_from_its_new_place(tmp_path, java):
    (tmp_path / "here").mkdir()
    table = pairs(tmp_path / "here")
    table.folder = table.folder.rename(tmp_path / "there")
    table.run("recover", "--yes")
    table.delete([{"id": 3}])
    assert java.call("stream", table, options={"scan.snapshot-id": "1"}) == [["-D", [3, "old"]]]
    table.run("gc", "--older-than", "0s")
    assert len(list(table.folder.glob("data/lake/default.db/t/bucket-0/changelog-*"))) == 1
    table.run("verify")


def test_a_lookup_join_finds_no_dead_row(tmp_path, java):
    table = create(tmp_path, {"id": LONG, "v": STRING}, ["id"])

    def check(options=None):
        keys = list(range(12))
        assert java.call("lookup", table, keys, options) == [plain(table.model.get((i,))) for i in keys]

    table.upsert([{"id": i, "v": "old"} for i in range(6)])
    check()
    for i in range(3):
        table.upsert([{"id": 6 + i, "v": "added"}])
        check()
        table.upsert([{"id": i, "v": "new"}], "--no-tier")
        table.delete([{"id": 3 + i}])
        check()
        # A query that asks for the lookup by files ignores deletion vectors, and is right once a compaction has dropped them.
        java.call("lookup", table, [], {"lookup.cache": "AUTO"})
        table.run("compact", "--full")
        check()
        check({"lookup.cache": "AUTO"})


@pytest.mark.parametrize("masked_before", [False, True])
def test_a_compaction_that_races_a_masking_round_loses(tmp_path, java, agree, masked_before):
    table = create(tmp_path, {"id": LONG, "v": STRING}, ["id"])
    for first in (0, 1):
        table.upsert([{"id": i, "v": "old"} for i in range(first, 10, 2)])
    if masked_before:
        table.delete([{"id": 5}])
    java.call("prepare-compaction", table)
    table.delete([{"id": 3}])
    with pytest.raises(AssertionError, match="File deletion conflicts"):
        java.call("commit-prepared", table)
    agree(table)

    # A round that masks nothing leaves the compaction to be adopted.
    java.call("prepare-compaction", table)
    table.upsert([{"id": 20, "v": "new"}])
    java.call("commit-prepared", table)
    table.delete([{"id": 4}])
    assert len(table.report("files")) == 2
    agree(table)
    Stream(java, table).poll()
    table.run("verify")


def test_a_write_that_races_a_masking_round_is_noticed(tmp_path, java, agree):
    """Such a write removes no file of Tarn's, so nothing can make it conflict."""
    table = create(tmp_path, {"id": LONG, "v": STRING}, ["id"])
    table.upsert([{"id": i, "v": "old"} for i in range(2000)])
    java.call("prepare-delete", table, [[5, "old"]])
    table.delete([{"id": 3}])
    java.call("commit-prepared", table)
    assert b"brought back 1 deleted row" in table.run("tier", status=1).stderr
    table.run("recover", "--revert", "--yes")
    agree(table)
    Stream(java, table).poll()
