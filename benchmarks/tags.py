"""Tagging 1M texts with 5,000 keywords, and segments on Parquet and Solr, against their peers.

With --addresses FILE, instead: the span F1 of place names in a corpus with a token and its B- or I- label a line.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import peers
import workloads
from measure import measure
from publish import servers
from similar import TASTEMILL
from tastemill.demo.shop import labels
from tastemill.tags import addresses, rules

TEXTS, WORDS_PER_TEXT, WORDS, KEYWORDS, PATIENCE = 1_000_000, 10, 50_000, 5000, 5.5
QUERY = 'tag("t1") and (category("d1") >= 3 or not attribute("colour", "red"))'


def write_texts(folder, item_ids):
    """Titles of made-up words with a long tail. A tag has ten keywords, and a fifth of those have two words."""
    rng = np.random.default_rng(1)
    words = sorted({"".join(rng.choice(list("etaoinshrdlucmfw"), rng.integers(4, 9))) for _ in range(WORDS)})
    words = rng.permutation(words)
    ranks = (len(words) ** rng.random(len(item_ids) * WORDS_PER_TEXT)).astype(int) - 1
    lists = pa.ListArray.from_arrays(np.arange(len(item_ids) + 1) * WORDS_PER_TEXT, pa.array(words).take(ranks))
    chosen = [f"{word} {words[0]}" if n % 5 == 0 else str(word) for n, word in enumerate(words[200::8][:KEYWORDS])]
    tags = {f"t{number}": chosen[number :: KEYWORDS // 10] for number in range(KEYWORDS // 10)}
    (folder / "tags.json").write_text(json.dumps({"all": tags}))
    return pc.utf8_title(pc.binary_join(lists, " "))


def tagging(folder):
    item_ids = labels("sku", np.arange(TEXTS))
    pq.write_table(
        pa.table({"item_id": item_ids, "title": write_texts(folder, item_ids)}), folder / "titles.parquet", 50_000
    )
    (folder / "log.csv").write_text("session_id,item_id\ns,sku1\n")
    inputs = "--events", folder / "log.csv", "--catalog", folder / "titles.parquet"
    ours = measure(
        [*TASTEMILL, "run", "tags", *inputs, "--set", f"tags.file={folder}/tags.json", "--out", folder / "a"]
    )
    stage = json.loads(next((folder / "a/runs").iterdir()).read_text())["seconds"]["tags"]
    print(f"run tags {ours.seconds:.1f} s, of which the tags stage {stage} s", flush=True)
    print(f"script {measure([sys.executable, peers.__file__, 'tag-script', folder, folder / 'b']).seconds:.1f} s")
    ours_found, theirs = (
        duckdb.sql(f"SELECT item_id, tag FROM '{folder}/{at}/*.parquet'") for at in ("a/item_tags/*", "b")
    )
    assert len(ours_found) == len(theirs) == len(theirs.intersect(ours_found)), "results differ"
    try:
        seconds = measure(
            [sys.executable, peers.__file__, "rlike", folder, folder / "c"], PATIENCE * ours.seconds
        ).seconds
        print(f"rlike {seconds:.0f} s")
    except subprocess.TimeoutExpired as stopped:
        print(f"rlike was stopped after {stopped.timeout:.0f} s, {PATIENCE}x ours", flush=True)


def segments(folder):
    workloads.write("shop-10m", folder)
    catalog, out = pq.read_table(folder / "catalog.parquet"), folder / "out"
    pq.write_table(catalog.append_column("title", write_texts(folder, catalog["item_id"])), folder / "catalog.parquet")
    inputs = "--events", folder / "events", "--catalog", folder / "catalog.parquet", "--out", out
    sets = f"--set=tags.file={folder}/tags.json", "--set=catalog.attributes=[brand,colour]"
    measure([*TASTEMILL, "run", "similar", "profiles", "tags", *inputs, *sets])
    record = json.loads(next((out / "runs").iterdir()).read_text())
    print(record["seconds"], record["tables"])
    least = min(0.4, record["jobs"]["profiles"]["action_weights"]["cart"])
    sql = f"""
        COPY (SELECT DISTINCT user_id FROM '{out}/user_tags/*/*.parquet'
        WHERE kind = 'all' AND tag = 't1' AND score >= {10 * least / (least + 2)} AND (
          user_id IN (SELECT user_id FROM '{out}/category_preferences/*/*.parquet' WHERE category = 'd1' AND score >= 3)
          OR user_id NOT IN (SELECT user_id FROM '{out}/attribute_preferences/*/*.parquet'
                             WHERE attribute = 'colour' AND value = 'red' AND cares >= 2 AND preference >= 1))
        ORDER BY 1) TO '{folder}/0.parquet'"""
    with servers.solr() as url:
        setting = "--out", out, "--set", f"solr.url={url}"
        print(f"publish solr {measure([*TASTEMILL, 'publish', 'solr', *setting]).seconds:.1f} s")
        commands = {
            "DuckDB": [sys.executable, "-c", "import duckdb, sys; duckdb.sql(sys.argv[1])", sql],
            "segment": [*TASTEMILL, "segment", QUERY, *setting, "--to", folder / "1.parquet"],
            "segment --solr": [*TASTEMILL, "segment", QUERY, *setting, "--solr", "--to", folder / "2.parquet"],
        }
        for number, (name, command) in enumerate(commands.items()):
            print(f"{name} {min(measure(command).seconds for _ in range(3)):.2f} s")
            assert pq.read_table(folder / f"{number}.parquet")[0] == pq.read_table(folder / "0.parquet")[0]


def place_names(file):
    texts, gold = [], set()
    for number, block in enumerate(file.read_text().strip().split("\n\n")):
        tokens, marks = zip(*map(str.split, block.splitlines()), strict=True)
        texts.append("".join(tokens))
        for first in (at for at, mark in enumerate(marks) if mark == "B-poi"):
            end = next(at for at, mark in enumerate([*marks, ""]) if at > first and mark != "I-poi")
            gold.add((number, *(len("".join(tokens[:at])) for at in (first, end))))
    started, parts = time.perf_counter(), addresses.split(rules.load(None), pa.array(texts)).to_pylist()
    seconds, found = time.perf_counter() - started, set()
    for number, (text, (*before, place)) in enumerate(zip(texts, map(dict.values, parts), strict=True)):
        if place:
            found.add((number, first := text.find(place, len("".join(before))), first + len(place)))
    hits = len(gold & found)
    figures = f"precision {hits / len(found):.3f}, recall {hits / len(gold):.3f}"
    print(f"{len(texts):,} addresses in {seconds:.2f} s: {figures}, F1 {2 * hits / (len(gold) + len(found)):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["tagging", "segments"], choices=["tagging", "segments"])
    parser.add_argument("--addresses", type=Path, metavar="FILE")
    options = parser.parse_args()
    if options.addresses:
        sys.exit(place_names(options.addresses))
    for name in options.only:
        with tempfile.TemporaryDirectory() as temporary:
            globals()[name](Path(temporary))
