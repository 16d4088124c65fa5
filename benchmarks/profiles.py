"""Category and attribute profiles against plain SQL, and a night against a rebuild."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import duckdb
import numpy as np

import peers
import profiles_sql
import workloads
from measure import measure

RUN = [sys.executable, "-m", "tastemill", "run", "profiles", "--set", "catalog.attributes=[brand,colour]"]


def from_scratch(folder, name):
    workloads.write(name, shop := folder / name)
    floor = measure([sys.executable, peers.__file__, "floor", shop / "events", shop / "floor"]).seconds
    ours = measure([*RUN, "--events", shop / "events", "--catalog", shop / "catalog.parquet", "--out", shop / "ours"])
    print(
        f"{name}: tastemill {ours.seconds:.1f} s in {ours.peak_gb:.1f} GB, "
        f"{ours.seconds / floor:.2f}x the floor of {floor:.1f} s"
    )
    stored = measure([*RUN, "--rebuild", "--recalibrate", "--out", shop / "ours"]).seconds
    print(f"{name}: tastemill from the event store {stored:.1f} s, {stored / floor:.2f}x the floor")
    for engine in "spark", "duckdb":
        seconds = measure([sys.executable, profiles_sql.__file__, engine, shop, shop / engine]).seconds
        print(
            f"{name}: SQL on {engine} {seconds:.1f} s, {seconds / ours.seconds:.2f}x and {seconds / stored:.2f}x those",
            flush=True,
        )
        for table, column in ("category_preferences", "score"), ("attribute_preferences", "cares"):
            files = (str(shop / source / table / "**/*.parquet") for source in ("ours", engine))
            totals = [duckdb.read_parquet(file).aggregate(f"count(*), sum({column})").fetchall() for file in files]
            assert np.allclose(*totals, rtol=1e-3), f"{table} differs: {totals}"  # the SQL keeps repeated rows


def one_more_day(folder, name):
    """A year of history, then its last day. Start-up is the time of the same command on a single event."""
    workloads.write_shop(shop := folder / "year", *workloads.SHOPS[name], days=365)
    duckdb.sql("SET TimeZone = 'UTC'")
    log = duckdb.read_parquet(f"{shop}/events/*.parquet")
    parts = {"history": log.filter("timestamp < '2026-06-30'"), "day": log.filter("timestamp >= '2026-06-30'")}
    for part, rows in (parts | {"one": parts["history"].limit(1), "another": parts["day"].limit(1)}).items():
        rows.write_parquet(str(shop / f"{part}.parquet"))
    duckdb.sql(f"FROM '{shop}/catalog.parquet' SEMI JOIN '{shop}/one.parquet' USING (item_id)").write_parquet(
        f"{shop}/item.parquet"
    )

    def run(out, part, *options):
        return measure([*RUN, "--events", shop / f"{part}.parquet", "--out", shop / out, *options]).seconds

    run("tiny", "one", "--catalog", shop / "item.parquet")
    start_up = run("tiny", "another")
    run("night", "history", "--catalog", shop / "catalog.parquet")
    shutil.copytree(shop / "night", shop / "rebuilt")
    night = run("night", "day")
    first_record = json.loads((shop / "night/runs/2026-06-30.json").read_text())
    assert first_record["jobs"]["profiles"]["cache_of"] == "2026-06-29"
    shutil.rmtree(shop / "night")
    rebuild = measure(
        [*RUN, "--events", shop / "day.parquet", "--out", (shop / "rebuilt").rename(shop / "night"), "--rebuild"]
    ).seconds
    second_record = json.loads((shop / "night/runs/2026-06-30.json").read_text())
    ratio = (rebuild - start_up) / (night - start_up)
    print(
        f"{name} over a year: one more day {night:.1f} s, rebuild {rebuild:.1f} s, "
        f"start-up {start_up:.1f} s: {ratio:.2f}x"
    )
    print("stages:", first_record["seconds"], second_record["seconds"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", default="shop-10m", choices=workloads.SHOPS)
    parts = {part.__name__: part for part in (from_scratch, one_more_day)}
    parser.add_argument("--only", nargs="+", default=list(parts), choices=parts)
    with tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args().only:
            parts[name](Path(folder), parser.parse_args().log)


if __name__ == "__main__":
    main()
