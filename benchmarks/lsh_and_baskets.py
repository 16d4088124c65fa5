"""Signatures, the LSH job and basket rules against their peers, side by side."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import datasketch
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import rensa

import peers
import tastemill
import workloads
from measure import measure
from similar import TASTEMILL, best_seconds

DENSE = {  # users, items, each family's share of the users, items in a family, share of its users that an item has
    "dense, close families": (4_000, 30_000, 0.1, 25, 0.9),
    "dense, loose families": (4_000, 30_000, 0.2, 25, 0.45),
}
PEER_PATIENCE_SECONDS = 300


def signatures(folder):
    for name in "shop-1m", "shop-10m":
        workloads.write(name, folder / name)
        log = pq.read_table(folder / name / "events", columns=["user_id", "item_id"])

        def sets(kind="string", log=log):
            return (
                log.group_by("item_id")
                .aggregate([("user_id", "list")])[1]
                .cast(pa.list_(pa.type_for_alias(kind)))
                .to_pylist()
            )

        ready = sets()
        calls = {
            "tastemill": lambda log=log: tastemill.item_signatures(log),
            "datasketch": lambda: datasketch.MinHash.bulk(sets("binary"), num_perm=128),
            "rensa": lambda: rensa.RMinHash.digest_matrix_from_token_sets(sets(), 128, 1),
            "rensa from ready lists": lambda ready=ready: rensa.RMinHash.digest_matrix_from_token_sets(ready, 128, 1),
        }
        seconds = best_seconds(*calls.values())
        print(name, *(f"{call} {s:.3f} s ({s / seconds[0]:.1f}x)" for call, s in zip(calls, seconds, strict=True)))


def job(out, *options):
    seconds = measure([*TASTEMILL, "run", *options, "--out", out]).seconds
    return seconds, json.loads(max((out / "runs").iterdir()).read_text())


def lsh(folder):
    workloads.write("shop-1m", shop := folder / "lsh")
    job(shop / "out", "similar", "--events", shop / "events")
    exact = duckdb.read_parquet(f"{shop}/out/similar_items/*/*.parquet").to_arrow_table()
    seconds, record = job(shop / "out", "similar", "--set", "similar.method=lsh")
    times = {
        name: measure([sys.executable, peers.__file__, name, shop / "events", shop / name]).seconds
        for name in ("mllib", "script")
    }

    def recall(files):
        found = duckdb.read_parquet(str(shop / files)).select("#1 AS item_id, #2 AS similar_item_id").to_arrow_table()
        return len(exact.join(found, found.column_names, join_type="left semi")) / len(exact)

    print(
        f"lsh {seconds:.1f} s, recall {recall('out/similar_items/*/*.parquet'):.3f}", record["jobs"], record["seconds"]
    )
    print(f"mllib {times['mllib']:.1f} s ({times['mllib'] / seconds:.2f}x), recall {recall('mllib/*.parquet'):.3f}")
    print(f"script {times['script']:.1f} s", flush=True)


def shapes(folder):
    """The `similar` stage alone, from the event store."""
    for name in ["shop-1m", *DENSE]:
        shop = folder / f"shape {name}"
        workloads.write_dense(shop, *DENSE[name]) if name in DENSE else workloads.write(name, shop)
        options = "similar", "--events", shop / "events", "--set", "hive.enabled=false", "--set"
        for method in "exact", "lsh":
            record = job(shop / method, *options, f"similar.method={method}")[1]
            print(name, method, record["seconds"]["similar"], "s", record["jobs"]["similar"], flush=True)


def baskets(folder):
    workloads.write("online-retail-orders", shop := folder / "orders")
    seconds, _ = job(
        shop / "out", "baskets", "--events", shop / "events", "--set", f"baskets.min_support={peers.MIN_SUPPORT}"
    )
    print(f"baskets {seconds:.1f} s", flush=True)
    ours = duckdb.read_parquet(f"{shop}/out/basket_rules/*/*.parquet").aggregate("count(*), round(sum(confidence), 6)")
    for name in "basket-script", "fp-growth":
        try:
            command = [sys.executable, peers.__file__, name, shop / "events", shop / name]
            theirs = measure(command, PEER_PATIENCE_SECONDS).seconds
        except subprocess.SubprocessError as error:
            print(f"{name} did not finish: {str(error)[-600:]}")
            continue
        totals = duckdb.read_parquet(f"{shop}/{name}/*.parquet").aggregate("count(*), round(sum(score), 6)")
        assert totals.fetchall() == ours.fetchall(), "results differ"
        print(f"{name} {theirs:.1f} s ({theirs / seconds:.2f}x)", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (signatures, lsh, shapes, baskets)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=list(parts), choices=parts)
    with tempfile.TemporaryDirectory() as temporary:
        for name in parser.parse_args().only:
            parts[name](Path(temporary))
