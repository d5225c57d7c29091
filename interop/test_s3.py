"""A lake on a real S3 server."""

import subprocess
from pathlib import Path

from pyiceberg.catalog import load_catalog

import harness
import services
import serving


def test_the_stores_suite(s3: services.S3) -> None:
    done = subprocess.run(
        [
            "go",
            "test",
            "-count=1",
            "-v",
            "-timeout=5m",
            "-run",
            "/real_S3",
            "-skip",
            "AnyOne|Failing|Requests",
            "./internal/storage/store",
        ],
        cwd=Path(__file__).parent.parent,
        env=s3.env | {"TARN_TEST_S3": s3.endpoint},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "--- PASS: TestOneOfRacingPutsWins/real_S3" in done.stdout


def test_verbs_and_engines(s3: services.S3, tmp_path: Path) -> None:
    def tarn(*args: str) -> list[str]:
        return sorted(harness.tarn("--dir", tmp_path, *args, env=s3.env).stdout.decode().split())

    s3.put("input/1.csv", b"id,v\n1,a\n2,b\n")
    s3.put("input/2.csv", b"id,v\n2,c\n3,d\n")
    tarn("upsert", "t", f"s3://{s3.bucket}/input/*.csv", "--key", "id", "--lake", f"s3://{s3.bucket}/verbs")
    tarn("drop", "t", "--yes")
    tarn("upsert", "t", f"s3://{s3.bucket}/input", "--key", "id")
    tarn("delete", "t", s3.put("keys.csv", b"id\n1\n"))
    tarn("checkpoint", "t")
    tarn("gc", "t", "--older-than", "0s")
    tarn("verify", "t")
    tarn("upsert", "t", s3.put("fresh.csv", b"id,v\n3,e\n"), "--no-tier")
    tarn("tier", "t", "--pause")

    with serving.serve(tmp_path, env=s3.env) as server:
        # Without credentials, the rows come through the server.
        for env in s3.env, s3.env | {"AWS_SECRET_ACCESS_KEY": "wrong"}:
            scanned = harness.tarn("--server", server.listen, "scan", "t", env=env)
            assert sorted(scanned.stdout.decode().split()) == ["2,c", "3,e", "id,v"]
        harness.tarn("--server", server.listen, "dv", "t", env=s3.env)
        # The endpoint comes from the catalog.
        keys = {"s3.access-key-id": services.KEY, "s3.secret-access-key": services.KEY}
        for root, v in ("live", "e"), ("lake", "d"):
            catalog = load_catalog(root, type="rest", uri=f"http://{server.http}/{root}", **keys)
            assert catalog.properties["s3.endpoint"] == s3.endpoint
            rows = catalog.load_table("default.t").scan().to_arrow()
            harness.assert_same_rows(rows, [{"id": 2, "v": "c"}, {"id": 3, "v": v}])
