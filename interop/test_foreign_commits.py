"""A commit by Spark that Tarn cannot follow stops tiering, and nothing else."""

import pyarrow as pa
import pytest

from engines import read_spark
from harness import ModelTable, assert_same_rows


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("INSERT INTO {} VALUES (1000, 'from Spark')", "another engine made snapshot"),
        ("UPDATE {} SET note = 'from Spark' WHERE id = 3", "another engine made snapshot"),
        ("ALTER TABLE {} ADD COLUMN extra int", 'column "extra" was added'),
    ],
    ids=["insert", "update", "alter"],
)
def test_a_spark_commit_stops_tiering(spark, tmp_path, statement, cause):
    table = ModelTable(
        tmp_path, {"id": ("long", pa.int64()), "note": ("string", pa.string())}, ["id"], "--buckets", "2"
    )
    rows = [{"id": key, "note": "first"} for key in range(40)]
    table.churn(rows, [row | {"note": "second"} for row in rows])
    assert table.report("status")["tiering"] == "running"

    catalog = tmp_path.name
    spark.conf.set(f"spark.sql.catalog.{catalog}", "org.apache.iceberg.spark.SparkCatalog")
    spark.conf.set(f"spark.sql.catalog.{catalog}.type", "hadoop")
    spark.conf.set(f"spark.sql.catalog.{catalog}.warehouse", str(tmp_path / "data" / "lake"))
    spark.sql(statement.format(f"{catalog}.default.{table.name}"))
    sparks_rows = read_spark(spark, table).to_pylist()
    assert sparks_rows != table.expected()
    stopped = table.report("status")
    assert stopped["tiering"] == "stopped"
    assert cause in stopped["tiering_reason"]
    assert_same_rows(table.scan(), table.expected())

    written = table.upsert([{"id": 4, "note": "third"}, {"id": 50, "note": "new"}])
    assert b"tiering has stopped" in written.stderr
    table.delete([{"id": 5}])
    assert b"tiering has stopped" in table.run("tier", status=1).stderr
    assert_same_rows(table.scan(), table.expected())

    assert table.report("status")["metadata_location"] == stopped["metadata_location"]
    assert_same_rows(read_spark(spark, table), sparks_rows)
