"""The whole night with default settings, against the floor, at each size."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import peers
import workloads
from measure import measure
from similar import TASTEMILL

SHOPS = {"shop-10m": workloads.SHOPS["shop-10m"], "shop-100m": (100_000_000, 5_000_000, 3_700_000, 1.2, 6)}


def night(shop, name):
    workloads.write_shop(shop, *SHOPS[name])
    inputs = "--events", shop / "events", "--catalog", shop / "catalog.parquet"
    ours = measure([*TASTEMILL, "run", *inputs, "--set", "catalog.attributes=[brand,colour]", "--out", shop / "out"])
    record = json.loads(max((shop / "out/runs").iterdir()).read_text())
    print(f"{name}: {ours.seconds:.0f} s in {ours.peak_gb:.1f} GB", record["seconds"], record["tables"], flush=True)
    if name == "shop-10m":
        floor = measure([sys.executable, peers.__file__, "floor", shop / "events", shop / "floor"]).seconds
        print(f"{name}: {ours.seconds / floor:.2f}x the floor of {floor:.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", nargs="+", default=["shop-10m"], choices=SHOPS)
    for log in parser.parse_args().logs:
        with tempfile.TemporaryDirectory() as folder:
            night(Path(folder), log)
