"""The lines that `tarn demo` prints for other engines work as printed."""

import os
import re

import pytest

from harness import tarn


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return tarn("demo", env=os.environ | {"TMPDIR": str(tmp_path_factory.mktemp("a demo"))}).stdout.decode()


def code_under(demo, heading):
    (paragraph,) = [text for text in demo.split("\n\n") if heading in text.partition("\n")[0]]
    return paragraph.partition("\n")[2]


def assert_shows_the_final_orders(shown):
    assert sorted(re.findall("kettle|lamp|desk|chair|rug|shelf", shown)) == ["desk", "kettle", "lamp", "rug", "shelf"]
    assert sorted(re.findall("open|shipped|paid", shown)) == ["open", "open", "open", "paid", "shipped"]
    assert "00501" in shown


def test_the_pyiceberg_lines(demo, capsys):
    exec(code_under(demo, "pyiceberg"), {})
    assert_shows_the_final_orders(capsys.readouterr().out)


def test_the_spark_line(demo, spark, capsys):
    exec(code_under(demo, "In Spark"), {"spark": spark})
    assert_shows_the_final_orders(capsys.readouterr().out)
