"""Engines that read a server's tables, each set up from the lines that `tarn connect` prints.

$TARN_ENGINES names the folder that `.ci/install-engines` filled.
"""

import contextlib
import datetime as dt
import io
import json
import os
import re
import string
import subprocess
import sys
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from engines import pyiceberg_filter
from harness import COMPARISONS, plain, required_file, tarn
from services import REGION

SOURCES = Path(__file__).parent
QUICK_JAVA = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-Xms512m",
    "-XX:ReservedCodeCacheSize=256m",
    "-Djava.net.preferIPv4Stack=true",
]


def installed(name):
    path = Path(os.environ.get("TARN_ENGINES", ""), name)
    if not path.exists():
        pytest.fail(f"$TARN_ENGINES must name a folder with {name}. `.ci/run engines` sets it.", pytrace=False)
    return path


def add_packages():
    """Lets this process import chdb, DataFusion and Daft."""
    os.environ["DO_NOT_TRACK"] = "1"  # Daft would report each use to its makers.
    sys.path.append(str(installed("python")))


class Engine:
    """Reads a Served table of test_engines.py, whose key is `id`.

    connect() runs the lines, and returns what their example shows. rows() gives some columns, keys() the ids that each
    filter leaves, and count() the number of rows, by the engine's own count or with a limit.
    """

    def __init__(self, name):
        self.name, self.server = name, None

    def run_connect(self, table, *flags, status=0):
        return tarn("--server", table.server.listen, "connect", self.name, table.name, *flags, status=status)

    def lines(self, table, *flags):
        self.server = table.server
        text = self.run_connect(table, *flags).stdout.decode()
        assert os.environ["TARN_TOKEN"] not in text
        return text

    def use(self, table):
        """Connects, unless an earlier connection serves this table too."""
        if self.server != table.server:
            self.connect(table)

    def nearest(self, value, arrow_type):
        """Returns what the engine's own types make of a value."""
        return value

    def close(self):
        pass


class Script(Engine):
    """Its lines are Python."""

    def connect(self, table, *flags, **names):
        self.names = names
        with contextlib.redirect_stdout(io.StringIO()) as shown:
            exec(self.lines(table, *flags), names)  # noqa: S102
        return shown.getvalue()

    def load(self, table):
        return self.names["catalog"].load_table(table.name)


class Frames(Script):
    """Has read(), which returns Arrow."""

    def rows(self, table, columns):
        return plain(self.read(table, columns).select(columns).to_pylist())

    def keys(self, table, filters):
        return [self.read(table, ["id"], where)["id"].to_pylist() for where in filters]


class PyIceberg(Frames):
    def read(self, table, columns, where=None):
        return self.load(table).scan(pyiceberg_filter(where), tuple(columns)).to_arrow()

    def count(self, table, limit=None):
        scan = self.load(table).scan(limit=limit)
        return scan.to_arrow().num_rows if limit else scan.count()


class Polars(Frames):
    def read(self, table, columns, where=None):
        pl = self.names["pl"]
        frame = pl.scan_iceberg(self.load(table))
        if where:
            column = pl.col(where.column)
            value = where.value.bytes if isinstance(where.value, uuid.UUID) else where.value
            frame = frame.filter(column.is_null() if value is None else COMPARISONS[where.op](column, value))
        return frame.select(columns).collect().to_arrow()

    def count(self, table, limit=None):
        pl = self.names["pl"]
        frame = pl.scan_iceberg(self.load(table))
        return frame.head(limit).collect().height if limit else frame.select(pl.len()).collect().item()


class Daft(Frames):
    def read(self, table, columns, where=None):
        daft = self.names["daft"]
        frame = self.names["read"](table.name)
        if where:
            column, value = daft.col(where.column), where.value
            if isinstance(value, bytes):
                value = daft.lit(value).cast(frame.schema()[where.column].dtype)
            frame = frame.where(column.is_null() if value is None else COMPARISONS[where.op](column, value))
        return frame.select(*columns).to_arrow()

    def count(self, table, limit=None):
        frame = self.names["read"](table.name)
        return frame.limit(limit).to_arrow().num_rows if limit else frame.count_rows()


class Sql(Engine):
    """Has sql(), which returns plain rows, and source(), which names a table."""

    def literal(self, value):
        match value:
            case bool() | int():
                return str(value)
            case float():
                return f"CAST('{value}' AS DOUBLE)"
            case Decimal():
                return f"CAST('{value:f}' AS DECIMAL(38, {-value.as_tuple().exponent}))"
            case bytes():
                return f"X'{value.hex()}'"
            case uuid.UUID():
                return f"'{value}'"
            case dt.datetime():
                return f"TIMESTAMP '{value.isoformat(' ', 'microseconds')}'"
            case dt.date():
                return f"DATE '{value}'"
            case dt.time():
                return f"TIME '{value}'"
        return "'" + value.replace("'", "''") + "'"

    def condition(self, where):
        return f"{where.column} {where.op} {'' if where.value is None else self.literal(where.value)}"

    def rows(self, table, columns):
        return self.sql(f"SELECT {', '.join(columns)} FROM {self.source(table)}")

    def count(self, table, limit=None):
        if limit:
            return len(self.sql(f"SELECT id FROM {self.source(table)} LIMIT {limit}"))
        return self.sql(f"SELECT count(*) FROM {self.source(table)}")[0][0]

    def keys(self, table, filters):
        queries = [f"SELECT id FROM {self.source(table)} WHERE {self.condition(where)}" for where in filters]
        return [[key for (key,) in self.sql(query)] for query in queries]


class JvmSql(Sql):
    def source(self, table, catalog="tarn"):
        return catalog + "".join(f".{self.quote}{part}{self.quote}" for part in table.name.split("."))


class Embedded(Sql, Script):
    """Its lines define query(), for one table."""

    def use(self, table):
        self.connect(table)

    def source(self, table):
        return f'"{table.name.partition(".")[2]}"'

    def sql(self, statement):
        return plain(self.names["query"](statement).to_arrow_table().to_pylist())


class DuckDB(Embedded):
    def connect(self, table):
        import duckdb

        duckdb.execute("SET autoinstall_known_extensions = false; SET TimeZone = 'UTC'")
        return super().connect(table)

    def literal(self, value):
        return f"unhex('{value.hex()}')" if isinstance(value, bytes) else super().literal(value)


class DataFusion(Embedded):
    def literal(self, value):
        match value:
            case uuid.UUID():
                return f"arrow_cast(X'{value.hex}', 'FixedSizeBinary(16)')"
            case dt.datetime():
                zone = 'Some("+00:00")' if value.tzinfo else "None"
                return f"arrow_cast({plain(value)}, 'Timestamp(Microsecond, {zone})')"
            case dt.time():
                return f"arrow_cast({plain(value)}, 'Time64(Microsecond)')"
        return super().literal(value)


class Spark(JvmSql, Script):
    quote = "`"

    def __init__(self, name, spark):
        super().__init__(name)
        self.spark = spark.newSession()  # A session keeps a catalog's address once it has used it.

    def connect(self, table):
        return super().connect(table, spark=self.spark)

    def literal(self, value):
        match value:
            case dt.datetime(tzinfo=None):
                return f"TIMESTAMP_NTZ '{value}'"
            case str():
                return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
        return super().literal(value)

    def sql(self, statement):
        return plain(self.spark.sql(statement).toArrow().to_pylist())


def statements(script):
    return [part.strip() for part in re.sub(r"(?m)^--.*", "", script).split(";")][:-1]


class ClickHouse(Sql):
    def __init__(self, name):
        from chdb.session import Session

        super().__init__(name)
        self.session = Session()

    def connect(self, table):
        script = string.Template(self.lines(table)).substitute(os.environ)  # As envsubst does.
        if table.s3:
            script = script.replace(
                "\nSETTINGS", f"\nSETTINGS storage_endpoint = '{table.s3.endpoint}/{table.s3.bucket}',"
            )
        self.session.query("DROP DATABASE IF EXISTS tarn")
        return str([self.session.query(statement) for statement in statements(script)][-1].bytes())

    def source(self, table):
        return f"tarn.`{table.name}`"

    def literal(self, value):
        match value:
            case dt.time():
                return str(plain(value))
            case dt.datetime():
                return f"toDateTime64('{value.replace(tzinfo=None)}', 6{', ' + repr('UTC') if value.tzinfo else ''})"
            case dt.date():
                return f"toDate32('{value}')"
            case str():
                return super().literal(value.replace("\\", "\\\\"))
        return super().literal(value)

    def sql(self, statement):
        data = self.session.query(statement, "ArrowStream").bytes()
        return plain(pa.ipc.open_stream(data).read_all().to_pylist()) if data else []

    def rows(self, table, columns):
        """ClickHouse's String is also its type for bytes."""
        return super().rows(table, [f"lower(hex({c}))" if table.types[c] == pa.binary() else c for c in columns])

    def nearest(self, value, arrow_type):
        """Its arrays, maps and tuples cannot be null."""
        if pa.types.is_struct(arrow_type):
            return [self.nearest((value or {}).get(field.name), field.type) for field in arrow_type]
        if pa.types.is_map(arrow_type):
            return [(key, self.nearest(item, arrow_type.item_type)) for key, item in value or []]
        if pa.types.is_list(arrow_type):
            return [self.nearest(item, arrow_type.value_type) for item in value or []]
        return value

    def close(self):
        self.session.query("DROP DATABASE IF EXISTS tarn")  # With one on S3, closing takes half a minute.
        self.session.close()


class Child(JvmSql):
    """A Java program that answers each line of JSON with one, and ends when its input does."""

    def start(self, java, *flags, jars=()):
        source = SOURCES / self.name / f"{self.name.title()}.java"
        command = [java, *QUICK_JAVA, *flags, "-cp", ":".join(map(str, [installed(self.name) / "*", *jars])), source]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def call(self, *request):
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return plain(reply["rows"])

    def sql(self, statement):
        return self.call("sql", statement)

    def close(self):
        self.process.communicate()


class Trino(Child):
    quote = '"'

    def __init__(self, name):
        super().__init__(name)
        self.start(installed("jdk") / "bin" / "java", "-Xmx2g", "--add-modules=jdk.incubator.vector")
        self.catalogs = {}

    def connect(self, table, *flags):
        lines = self.lines(table, *flags)
        catalog = re.search(r"etc/catalog/(\w+)\.properties", lines)[1]
        properties = lines + "iceberg.remove-orphan-files.min-retention=0s\n"  # For the test of that.
        if table.s3:
            properties += f"s3.endpoint={table.s3.endpoint}\ns3.region={REGION}\ns3.path-style-access=true\n"
        if self.catalogs.get(catalog) != table.server:
            self.sql(f"DROP CATALOG IF EXISTS {catalog}")
            self.call("catalog", catalog, properties)
            self.catalogs[catalog] = table.server
        return str(self.sql(re.search(r"# (SELECT .*);", lines)[1]))

    def literal(self, value):
        return ("UUID " if isinstance(value, uuid.UUID) else "") + super().literal(value)


class Flink(Child):
    quote = "`"

    def __init__(self, name):
        super().__init__(name)
        opens = [f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in ("lang", "nio", "util")]
        self.start("java", "-Xmx1g", *opens, jars=[required_file("ICEBERG_AWS_JAR")])

    def keys(self, table, filters):
        """One query has a scan for each filter, since each query starts a cluster."""
        source = self.source(table)
        scans = [f"SELECT {n}, id FROM {source} WHERE {self.condition(where)}" for n, where in enumerate(filters)]
        found = self.sql(" UNION ALL ".join(scans))
        return [[key for number, key in found if number == n] for n in range(len(filters))]

    def connect(self, table):
        *settings, create, example = statements(self.lines(table))
        for statement in settings:  # SET is the SQL client's own.
            self.call("set", *re.fullmatch(r"SET '(.*)' = '(.*)'", statement).groups())
        self.sql("DROP CATALOG IF EXISTS tarn")
        self.sql(create)
        return str(self.sql(example))

    def literal(self, value):
        if isinstance(value, dt.datetime) and value.tzinfo:
            return f"CAST({super().literal(value.replace(tzinfo=None))} AS TIMESTAMP_LTZ(6))"
        return super().literal(value)
