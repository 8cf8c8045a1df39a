"""A job with a shuffle. Given a folder, its tasks wait there for the test's word."""

import os
import sys
import time
from pathlib import Path

from keys import key_of
from pyspark import SparkContext

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else None


def pair(numbers):
    if folder:
        (folder / f"running-{os.environ['CONTAINER_ID']}").write_text(
            os.environ["JVM_PID"]
        )
        while not (folder / "go").exists():
            time.sleep(0.1)
        try:
            (folder / "swell").unlink()
            hoard = [b"x" * (1 << 20) for _ in range(4096)]
            print(len(hoard))
        except FileNotFoundError:
            pass
    return [(key_of(number), number) for number in numbers]


with SparkContext() as spark:
    pairs = spark.parallelize(range(3000), 4).mapPartitions(pair)
    print(
        "sums:", sorted(pairs.reduceByKey(lambda a, b: a + b, 2).collect()), flush=True
    )
    while folder and (folder / "stay").exists():
        time.sleep(0.1)
