"""Every engine reads the right rows through /live, set up from the lines that `tarn connect` prints."""

import contextlib
import functools
import math
import os
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
import pytest

import connected
import serving
import test_evolution
from harness import Where, plain
from test_partitions import LAYOUTS, MOMENTS
from test_types import COLUMNS

TOKEN = "admin-0123456789"
NESTED = ("a_list", "a_map", "a_struct", "a_nest")
# A table can have only one partition that is a decimal, so these are left out of the table of partitions.
APART = ("truncate decimal", "truncate whole decimal", "whole decimal")


@dataclass(frozen=True)
class Abilities:
    """What docs/engines.md says of an engine. A filter that it cannot make fails with an error."""

    driver: type
    versions: tuple = (3, 2)
    refused: tuple = ()  # The tables for which `tarn connect` prints no lines.
    cannot_filter: tuple = ()  # Columns, or a table and a column.


ENGINES = {
    "pyiceberg": Abilities(connected.PyIceberg, refused=("unfilled",), cannot_filter=("a_list", "a_map", "a_nest")),
    "polars": Abilities(connected.Polars),
    "duckdb": Abilities(connected.DuckDB),
    "datafusion": Abilities(connected.DataFusion),
    "daft": Abilities(connected.Daft, versions=(2,), cannot_filter=("a_uuid",)),
    "clickhouse": Abilities(connected.ClickHouse, refused=("unfilled", "wide_truncate"), cannot_filter=NESTED),
    "spark": Abilities(connected.Spark, refused=("time", "fixed")),
    "trino": Abilities(
        connected.Trino, refused=("fixed",), cannot_filter=(("renamed", "ratio"), ("unfilled", "ratio"))
    ),
    "flink": Abilities(
        connected.Flink, refused=("time", "fixed", "unfilled"), cannot_filter=("a_uuid", "a_list", "a_map", "a_nest")
    ),
}


class Served(test_evolution.EvolvingTable):
    """A table that tiers only when asked, and whose name has capitals."""

    def __init__(self, place, name, version, columns, *flags):
        folder, self.server, self.s3 = place
        self.name = f"Sales.{name.title()}-{version}"
        options = ["--buckets", "1" if "--partition-by" in flags else "2"]
        options += ["--set", "compaction.enabled=false"] + (
            ["--set", "iceberg.format-version=2"] if version == 2 else []
        )
        super().__init__(folder, {"id": ("long", pa.int64())} | columns, ["id"], *options, *flags)

    def fill(self, row, count):
        """Leaves masks in the lake, and updates, deletes and inserts that only /live has. row() takes a key and a version."""
        self.churn([row(key, 0) for key in range(count)], [row(key, 1) for key in range(count)])
        self.run("tier", "--pause")
        self.upsert([row(key, 2) for key in range(3, count + 14, 7)])
        self.delete([{"id": key} for key in range(4, count, 7)])
        return self


def filters_on(name, values):
    """Engines have their own orders for NaN and the zeros, and not all can spell infinity, or a day that 1582 skipped."""
    if name in NESTED:
        return [Where(name, "is null")]
    if isinstance(values[0], float):
        usable = sorted(value for value in values if value and math.isfinite(value))
        return [Where(name, "=", usable[0]), Where(name, "<", usable[-1])]
    usable = sorted(value for value in values if value != date(1582, 10, 10))
    return [Where(name, "=", usable[-1]), Where(name, "<", usable[1]), Where(name, ">=", usable[1])]


def cycling(new, columns, *flags):
    """Returns a table in which each column goes through its values and null, and filters on each."""

    def row(key, version):
        choices = {name: [*column[2], None] for name, column in columns.items()}
        return {"id": key} | {name: values[(key // 7 + version) % len(values)] for name, values in choices.items()}

    table = new(columns, *flags).fill(row, 7 * max(len(column[2]) + 1 for column in columns.values()))
    # The lake has updated key 7 and deleted 8. Only /live has updated 10 and deleted 11.
    filters = [Where("id", "=", key) for key in (7, 8, 10, 11)] + [
        Where("id", ">=", 20),
        Where(min(columns), "is null"),
    ]
    return table, filters + [where for name, column in columns.items() for where in filters_on(name, column[2])]


def types(new):
    columns = {name: column for name, column in COLUMNS.items() if name != "a_time"}
    return cycling(new, columns, "--set", "parquet.row-group-rows=8")


def partitioned(new, layouts):
    """Each layout gets a column of its own, and the table is partitioned by them all."""
    layouts = {"by_" + name.replace(" ", "_"): layout for name, layout in layouts.items()}
    spec = ",".join(
        layout[0].replace("p)", f"{name})") if "(" in layout[0] else name for name, layout in layouts.items()
    )
    return cycling(new, {name: layout[1:] for name, layout in layouts.items()}, "--partition-by", spec)


def partitions(new):
    layouts = {name: layout for name, layout in LAYOUTS.items() if name not in APART}
    layouts["string"] = ("p", "string", pa.string(), ["", "..", "100%2F", "a=b/c", "it's 湖", "null"])
    layouts["truncate string"] = ("truncate(2, p)", "string", pa.string(), ["", "a/b", "a/c", "éa", "éb", "湖🏔é"])
    layouts["int"] = ("p", *COLUMNS["an_int"])
    layouts["timestamp"] = ("p", "timestamp", pa.timestamp("us"), MOMENTS)
    return partitioned(new, layouts)


def evolved(new, *flags, defaults=True):
    columns = {name: column for name, column in test_evolution.COLUMNS.items() if name != "id"}
    table = new(columns, "--partition-by", "zone", *flags).fill(test_evolution.old_row, 100)
    test_evolution.change_columns(table, defaults)
    if defaults:
        table.run("tier")
    table.upsert([{name: test_evolution.new_row(key)[name] for name in table.types} for key in range(90, 120)])
    table.delete([{"id": key} for key in (5, 6, 91)])
    return table, [where for where in test_evolution.FILTERS if where.column in table.types]


TABLES = {
    "types": types,
    "time": lambda new: cycling(new, {"a": COLUMNS["a_time"], "p": COLUMNS["a_time"]}, "--partition-by", "p"),
    "partitions": partitions,
    "truncate": lambda new: partitioned(new, {"p": LAYOUTS["truncate decimal"]}),
    "fixed": lambda new: partitioned(new, {"p": ("p", *COLUMNS["a_fixed"])}),
    "wide_truncate": lambda new: partitioned(new, {"p": LAYOUTS["truncate whole decimal"]}),
    # Only a default that is written into the files rewrites them. The other two keep their old names and types.
    "defaults": evolved,
    "renamed": lambda new: evolved(new, defaults=False),
    "unfilled": lambda new: evolved(new, "--set", "defaults.backfill=false"),
}
READERS = [(name, version) for name, engine in ENGINES.items() for version in engine.versions]
READS = [
    (name, version, kind)
    for name, version in READERS
    for kind in TABLES
    if kind not in ENGINES[name].refused and (kind, version) != ("unfilled", 2)
]


@contextlib.contextmanager
def serve(folder, s3=None):
    (folder / "tokens").write_text(f"admin {TOKEN}")
    flags = ["--lake", f"s3://{s3.bucket}/engines"] if s3 else []
    with serving.serve(folder / "data", "--tokens", folder / "tokens", *flags) as running:
        yield folder, running, s3


@pytest.fixture(scope="module")
def server(tmp_path_factory, s3):
    """Serves a lake in a folder. It also sets the variables that the engines start with."""
    folder = tmp_path_factory.mktemp("served")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in (s3.settings | {"TARN_TOKEN": TOKEN}).items():
            patch.setenv(name, value)
        patch.chdir(folder)  # ClickHouse reads only the files below its own folder.
        with serve(folder) as place:
            yield place


@pytest.fixture(scope="module")
def tables(server):
    """Returns one of TABLES, which the engines share, and its filters."""
    return functools.cache(lambda kind, version: TABLES[kind](functools.partial(Served, server, kind, version)))


@pytest.fixture(scope="module")
def start(server, request):
    """Returns an engine, which starts once."""
    connected.add_packages()
    with contextlib.ExitStack() as started:

        @functools.cache
        def engine(name):
            spark = [request.getfixturevalue("spark")] if name == "spark" else []
            return started.enter_context(contextlib.closing(ENGINES[name].driver(name, *spark)))

        yield engine


def assert_reads(engine, table):
    names = list(table.types)
    expected = [[engine.nearest(row[name], table.types[name]) for name in names] for row in table.expected()]
    assert sorted(engine.rows(table, names)) == sorted(plain(expected))


@pytest.mark.parametrize(("name", "version", "kind"), READS)
def test_rows(start, tables, name, version, kind):
    engine, (table, _) = start(name), tables(kind, version)
    engine.use(table)
    assert_reads(engine, table)


@pytest.mark.parametrize(("name", "version", "kind"), READS)
def test_filters(start, tables, name, version, kind):
    engine, (table, filters) = start(name), tables(kind, version)
    engine.use(table)
    filters = [
        where for where in filters if {where.column, (kind, where.column)}.isdisjoint(ENGINES[name].cannot_filter)
    ]
    if version != ENGINES[name].versions[0]:  # The versions differ only in how they mask rows.
        filters = [where for where in filters if where.column == "id"][-2:]
    found = {where: sorted(keys) for where, keys in zip(filters, engine.keys(table, filters), strict=True)}
    expected = {where: sorted(row["id"] for row in table.expected(where)) for where in filters}
    assert [
        f"{where}: {found[where]}, not {expected[where]}" for where in filters if found[where] != expected[where]
    ] == []


@pytest.mark.parametrize(("name", "version"), [(name, engine.versions[0]) for name, engine in ENGINES.items()])
def test_bounds_hide_no_nan(server, start, name, version):
    """Some engines order NaN above every number. They must then find it whatever else its file holds."""
    table = Served(
        server, f"nan_{name}", version, {"x": ("double", pa.float64())}, "--partition-by", "truncate(10, id)"
    )
    table.upsert([{"id": key, "x": x} for key, x in {1: 1.0, 2: math.nan, 11: 200.0, 12: math.nan}.items()])
    engine = start(name)
    engine.use(table)
    assert sorted(*engine.keys(table, [Where("x", ">=", 100.0)])) in ([11], [2, 11, 12])


REFUSALS = [(name, engine.versions[0], kind) for name, engine in ENGINES.items() for kind in engine.refused]


@pytest.mark.parametrize(("name", "version", "kind"), [("daft", 3, "types"), *REFUSALS])
def test_a_table_that_would_be_misread_is_refused(tables, name, version, kind):
    table, _ = tables(kind, version)
    assert table.name in connected.Engine(name).run_connect(table, status=2).stderr.decode()


def small_table(place, name, version):
    table = Served(place, name, version, {"note": ("string", pa.string())})
    return table.fill(lambda key, version: {"id": key, "note": f"version {version}"}, 14)


@pytest.mark.parametrize(("name", "version"), READERS)
def test_each_write_is_seen_at_once(server, start, name, version):
    engine, table = start(name), small_table(server, name, version)
    snapshots = table.report("snapshots")
    table.upsert([{"id": key, "note": "unheard"} for key in range(0, 14, 2)])
    assert "unheard" in engine.connect(table)
    assert engine.count(table) == engine.count(table, limit=len(table.model)) == len(table.model)

    table.upsert([{"id": 100, "note": "inserted"}, {"id": 101, "note": "inserted"}, {"id": 5, "note": "updated"}])
    assert_reads(engine, table)
    table.upsert([{"id": 100, "note": "updated"}])
    table.delete([{"id": 101}, {"id": 9}])
    assert_reads(engine, table)
    table.add("extra", "int", pa.int32())
    table.rename("note", "remark")
    assert_reads(engine, table)
    assert table.report("snapshots") == snapshots


@pytest.fixture(params=[3, 2])
def maintained(server, start, request):
    """Trino with both catalogs, a small table, and a function that runs a statement on it in either."""
    trino, table = start("trino"), small_table(server, request.node.originalname, request.param)
    trino.use(table)
    trino.connect(table, "--committed")
    return trino, table, lambda catalog, statement: trino.sql(statement.format(trino.source(table, catalog)))


def assert_all_agree(trino, table):
    """Tarn, /live and, after a round, /lake have the model's rows."""
    assert sorted(plain(table.scan().to_pylist())) == sorted(plain(table.expected()))
    assert_reads(trino, table)
    table.run("tier")
    table.run("verify")
    assert sorted(trino.sql(f"SELECT * FROM {trino.source(table, 'tarn_lake')}")) == sorted(plain(table.expected()))


def test_trinos_optimize_is_adopted(maintained):
    trino, table, run = maintained
    before = {file["path"] for file in table.report("files")}
    run("tarn_lake", "ALTER TABLE {} EXECUTE optimize")
    assert_all_agree(trino, table)
    assert before.isdisjoint(file["path"] for file in table.report("files"))
    # Only positions in Trino's files can mask these rows now.
    table.upsert([{"id": 5, "note": "updated"}])
    table.delete([{"id": 6}])
    assert_all_agree(trino, table)


def test_trinos_delete_is_adopted(maintained):
    trino, table, run = maintained
    # Key 3 has an update that the lake has not seen, and which outlives the delete of its older row.
    assert run("tarn_lake", "DELETE FROM {} WHERE id IN (0, 3, 5)") == [[3]]
    del table.model[0,], table.model[5,]
    table.run("get", "5", status=3)
    assert_all_agree(trino, table)
    table.upsert([{"id": 5, "note": "back"}, {"id": 6, "note": "updated"}])
    assert_all_agree(trino, table)


def test_trinos_cleanup_of_live_harms_nothing(server, maintained):
    trino, table, run = maintained

    def files():
        return {path for path in (server[0] / "data" / "lake").rglob("*") if table.name.partition(".")[2] in path.parts}

    before = files()
    run("tarn", "ALTER TABLE {} EXECUTE remove_orphan_files(retention_threshold => '0s')")
    assert before - files() == set()
    assert_all_agree(trino, table)


@pytest.fixture(scope="module")
def on_s3(server, s3, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("served"), s3) as place:
        yield functools.cache(lambda version: small_table(place, "orders", version))


# test_cluster.py has Spark read from S3.
@pytest.mark.parametrize("name", [name for name in ENGINES if name != "spark"])
def test_a_lake_on_s3(start, on_s3, name):
    engine, table = start(name), on_s3(ENGINES[name].versions[0])
    engine.use(table)
    assert_reads(engine, table)
