"""A year of real flights is scheduled, departs, and lands or is cancelled.

The data is nycflights13 (CC0): the flights that left New York City in 2013, as recorded by the US
Bureau of Transportation Statistics. Hadley Wickham made the R package, and Michael Chow the Python one.

Tarn gets files of changes, cut with pyarrow. DuckDB reads the data set on its own, and plays the same
year with SQL statements.
"""

import importlib.metadata
import zipfile

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from engines import read_pyiceberg
from harness import Table

SCHEMA = """year int, month int, day int, dep_time int, sched_dep_time int, dep_delay int, arr_time int,
    sched_arr_time int, arr_delay int, carrier string, flight int, tailnum string, origin string, dest string,
    air_time int, distance int, hour int, minute int, time_hour timestamptz"""

# A flight number can be used twice in a day, but not in an hour.
KEY = ["time_hour", "carrier", "flight"]
KNOWN_AT_DEPARTURE = ["dep_time", "dep_delay", "tailnum"]
KNOWN_AT_LANDING = ["arr_time", "arr_delay", "air_time"]

# What happens, to the flights of which months, and whether a round follows.
YEAR = [
    ("schedule", 1, 6, True),
    ("depart", 1, 2, False),
    ("land", 1, 1, False),
    ("cancel", 1, 2, False),
    ("schedule", 7, 12, False),
    ("depart", 3, 7, False),
    ("cancel", 3, 7, True),
    ("land", 2, 4, False),
    ("depart", 8, 12, True),
    ("land", 5, 9, False),
    ("cancel_by_filter", 8, 12, False),
    ("land", 10, 12, True),
]


class Feed:
    """Gives the arguments of the tarn command for each event, in a different input format each."""

    def __init__(self, source, folder):
        options = pyarrow.csv.ConvertOptions(null_values=["NA", ""], strings_can_be_null=True)
        self.flights = pyarrow.csv.read_csv(source, convert_options=options)
        self.folder = folder

    def select(self, first, last, condition=True, unknown=()):
        rows = self.flights.filter((pc.field("month") >= first) & (pc.field("month") <= last) & condition)
        for name in unknown:
            rows = rows.set_column(rows.column_names.index(name), name, pa.nulls(len(rows), rows[name].type))
        return rows

    def schedule(self, first, last):
        path = self.folder / "scheduled.csv"
        pyarrow.csv.write_csv(self.select(first, last, unknown=KNOWN_AT_DEPARTURE + KNOWN_AT_LANDING), path)
        return "upsert", path

    def depart(self, first, last):
        path = self.folder / "departed.parquet"
        pq.write_table(self.select(first, last, pc.field("dep_time").is_valid(), KNOWN_AT_LANDING), path)
        return "upsert", path

    def land(self, first, last):
        path = self.folder / "landed.arrow"
        with pa.ipc.new_file(path, self.flights.schema) as writer:
            writer.write_table(self.select(first, last, pc.field("dep_time").is_valid()))
        return "upsert", path

    def cancel(self, first, last):
        path = self.folder / "cancelled.csv"
        pyarrow.csv.write_csv(self.select(first, last, pc.field("dep_time").is_null()).select(KEY), path)
        return "delete", path

    def cancel_by_filter(self, first, last):
        return "delete", "--where", f"month BETWEEN {first} AND {last} AND dep_time IS NULL"


class Reference:
    """What the table should hold, in DuckDB's table `board`."""

    def __init__(self, source):
        self.db = duckdb.connect(config={"autoinstall_known_extensions": False})
        self.db.execute("CREATE TABLE source AS FROM read_csv(?, nullstr = ['NA', ''])", [str(source)])
        self.db.execute("CREATE TABLE board AS FROM source LIMIT 0")

    def play(self, event, first, last):
        months = f"source.month BETWEEN {first} AND {last}"
        same_flight = " AND ".join([months, *(f"board.{name} = source.{name}" for name in KEY)])
        if event == "schedule":
            unknown = ", ".join(KNOWN_AT_DEPARTURE + KNOWN_AT_LANDING)
            statement = f"INSERT INTO board BY NAME SELECT * EXCLUDE ({unknown}) FROM source WHERE {months}"
        elif event in ("depart", "land"):
            learned = KNOWN_AT_DEPARTURE if event == "depart" else KNOWN_AT_LANDING
            changes = ", ".join(f"{name} = source.{name}" for name in learned)
            statement = f"UPDATE board SET {changes} FROM source WHERE {same_flight} AND source.dep_time IS NOT NULL"
        else:
            statement = f"DELETE FROM board USING source WHERE {same_flight} AND source.dep_time IS NULL"
        (changed,) = self.db.execute(statement).fetchone()
        assert changed > 0

    def rows(self, query="FROM board"):
        return pa.table(self.db.sql(query))


def assert_same_flights(actual, expected, what):
    order = [(name, "ascending") for name in KEY]
    assert actual.column_names == expected.column_names, what
    assert len(actual) == len(expected), what
    actual, expected = actual.sort_by(order), expected.sort_by(order)
    different = [
        name for name in actual.column_names if not actual[name].cast(expected[name].type).equals(expected[name])
    ]
    assert not different, what


def test_a_year_of_flights(tmp_path):
    # Importing the package would load all its tables, and needs pkg_resources.
    archive = importlib.metadata.distribution("nycflights13").locate_file("nycflights13/data/flights.csv.zip")
    with zipfile.ZipFile(archive) as files:
        source = files.extract("flights.csv", tmp_path)
    feed, reference = Feed(source, tmp_path), Reference(source)
    assert len(feed.flights) == 336_776
    # Compaction would leave PyIceberg no deletion vector to read.
    flags = ["--buckets", "4", "--bucket-key", "flight", "--set", "compaction.enabled=false"]
    table = Table(tmp_path, SCHEMA, KEY, *flags)
    table.own_processes = True  # So that nothing but the files carries over from one command to the next.

    for event, first, last, tier in YEAR:
        step = f"{event} months {first} to {last}"
        table.run(*getattr(feed, event)(first, last), *([] if tier else ["--no-tier"]))
        reference.play(event, first, last)
        expected = reference.rows()
        assert_same_flights(table.scan(), expected, f"the union read after {step}")
        assert int(table.run("scan", "--count").stdout) == len(expected), step
        assert all((tablet["tiered"] == tablet["visible"]) == tier for tablet in table.report("status")["tablets"]), (
            step
        )
        if tier:
            assert_same_flights(read_pyiceberg(table), expected, f"PyIceberg after {step}")

    assert any(file["deleted"] for file in table.report("files")), "no file has a deletion vector"
    assert_same_flights(table.scan(), reference.rows("FROM source WHERE dep_time IS NOT NULL"), "the year's end")
