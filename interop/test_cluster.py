"""Spark with two executor processes reads a table of the cluster that deploy/local-cluster.sh starts."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pyspark
import pytest

import harness
import services

SCRIPT = Path(__file__).parent.parent / "deploy" / "local-cluster.sh"
SCRIPT_PORTS = 16

# It runs in a process of its own, since one process can have only one Spark.
DRIVER = """
import json, sys
from pyspark.sql import SparkSession

settings, lines, result = json.loads(sys.argv[1])
with SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate() as spark:
    exec(lines)
    frame = spark.sql("SELECT id, v FROM tarn.default.t")
    spark.sparkContext.setJobGroup("read", "the whole table")
    rows = [list(row) for row in frame.collect()]
    jobs = spark.sparkContext.statusTracker()
    stages = [stage for job in jobs.getJobIdsForGroup("read") for stage in jobs.getJobInfo(job).stageIds]
with open(result, "w") as out:
    json.dump({"rows": rows, "stages": stages}, out)
"""


def read_with_executors(env: dict[str, str], folder: Path, lines: str) -> tuple[list[list[object]], set[str]]:
    """Runs the lines of `tarn connect`. Returns the table's rows, and the executors that read some."""
    # Spark gets the packages that the first line names, and no others.
    files = [Path(harness.required_file(name)) for name in ("ICEBERG_SPARK_JAR", "ICEBERG_AWS_JAR")]
    packages = lines.partition("\n")[0].split()[-1].split(",")
    assert ["-".join(package.split(":")[1:]) for package in packages] == [file.stem for file in files]
    jars = ":".join(map(str, files))
    events, result = folder / "events", folder / "result.json"
    events.mkdir()
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": str(events),
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "false",
        # Both executors are there before the first task, and each file is a task.
        "spark.cores.max": "2",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.scheduler.maxRegisteredResourcesWaitingTime": f"{services.PATIENCE_SECONDS}s",
        "spark.sql.catalog.tarn.table-override.read.split.open-file-cost": "134217728",
        "spark.sql.codegen.wholeStage": "false",
    }
    for process in "driver", "executor":
        settings[f"spark.{process}.extraClassPath"] = jars
        settings[f"spark.{process}.extraJavaOptions"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    # The workers keep their files under Spark's home.
    home = folder / "spark"
    home.mkdir()
    for part in Path(pyspark.__file__).parent.iterdir():
        if part.name != "work":
            (home / part.name).symlink_to(part)
    env = env | {"SPARK_HOME": str(home), "SPARK_SCALA_VERSION": "2.13"}
    env |= {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "127.0.0.1"}
    command = [sys.executable, "-c", DRIVER, json.dumps([settings, lines, str(result)])]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr
    read = json.loads(result.read_text())
    (log,) = events.glob("app-*")
    executors = {
        event["Task Info"]["Executor ID"]
        for event in map(json.loads, log.read_text().splitlines())
        if event["Event"] == "SparkListenerTaskEnd"
        and event["Stage ID"] in read["stages"]
        and event["Task Metrics"]["Input Metrics"]["Records Read"]
    }
    return read["rows"], executors


@contextlib.contextmanager
def local_cluster(folder: Path) -> Iterator[dict[str, str]]:
    """Runs the script, and gives the variables that it says to export. It must leave no process and no file."""
    env = os.environ | {"TARN_BIN": str(harness.required_file("TARN_BIN")), "TMPDIR": str(folder)}
    env["TARN_FIRST_PORT"] = str(services.free_range(SCRIPT_PORTS))
    with subprocess.Popen([SCRIPT], env=env, stdout=subprocess.PIPE, text=True, start_new_session=True) as script:
        try:
            exported: dict[str, str] = {}
            assert script.stdout
            for line in script.stdout:
                if line.strip().startswith("export "):
                    exported.update(word.partition("=")[::2] for word in line.split()[1:])
                if "Ctrl-C" in line:
                    break
            assert exported, "the script has failed"
            yield exported
        finally:
            script.terminate()
    with pytest.raises(ProcessLookupError):
        os.killpg(script.pid, 0)
    assert not list(folder.glob("tarn-cluster.*"))


def test_spark_executors_read_a_fresh_table(tmp_path: Path) -> None:
    with local_cluster(tmp_path) as exported:
        env = services.S3(exported["AWS_ENDPOINT_URL"]).env | exported

        def tarn(*args: str | Path) -> str:
            return harness.tarn(*args, env=env).stdout.decode()

        def upsert(ids: range, v: str) -> dict[int, str]:
            (tmp_path / "rows.csv").write_text("id,v\n" + "".join(f"{i},{v}\n" for i in ids))
            tarn("upsert", "t", tmp_path / "rows.csv")
            return dict.fromkeys(ids, v)

        tarn("create", "t", "--schema", "id long, v string", "--key", "id", "--buckets", "12")
        tiered = upsert(range(600), "tiered")
        tarn("tier", "t")
        tarn("tier", "t", "--pause")
        expected = tiered | upsert(range(0, 900, 3), "fresh")
        tarn("delete", "t", "--where", "id >= 500 and id < 700")

        cluster = json.loads(tarn("cluster", "status", "--json"))
        (placed,) = cluster["tables"]
        assert set(placed["owners"]) == {"n1", "n2", "n3"}
        other = next(node["address"] for node in cluster["nodes"] if node["id"] != placed["coordinator"])
        assert "fs.s3.enabled=true" in tarn("connect", "trino")

        rows, executors = read_with_executors(env, tmp_path, tarn("--server", other, "connect", "spark", "t"))
        assert sorted(rows) == [[i, v] for i, v in sorted(expected.items()) if not 500 <= i < 700]
        assert executors == {"0", "1"}
        assert int(tarn("scan", "t", "--lake-only", "--count")) == len(tiered)
