"""The `clusters` job and `similar.method=lsh`, on Spark."""

import random

import pytest

import oracles
import tastemill
from test_minhash import grouped
from test_similar import VISITS, as_csv
from test_top_n import table

rng = random.Random(3)
FAMILIES = [(f"f{n}.{user}", f"é{n}-{k}") for n in range(20) for k in range(4) for user in rng.sample(range(14), 11)]
LOG = VISITS + FAMILIES


def test_partitions_and_blocks_change_nothing(whole_site):
    site, sets = whole_site, ["minhash.max_bucket_size=5", "minhash.seed=4"]
    assert "buckets split: " in site.run("--events", site.file("one.csv", as_csv(LOG)), sets=sets)
    whole, visitors = site.tables(), oracles.visitor_sets(LOG)
    groups = grouped(whole["item_clusters"])
    assert all({f"é{n}-{k}" for k in range(4)} in groups.values() for n in range(20))
    for centre, item in whole["item_clusters"]:
        assert oracles.jaccard(visitors[centre], visitors[item]) >= 0.3 and len(visitors[item]) >= 5
    assert whole["basket_rules"] == oracles.basket_rules(LOG)
    assert tastemill.minhash(site.out, "é3-1") == tastemill.minhash(
        tastemill.item_signatures(table(LOG), seed=4), "é3-1"
    )
    assert "of 4 items" in site.command("show", "item", "é3-1")

    shuffled = random.Random(1).sample(LOG, len(LOG))
    for part in range(7):
        site.file(f"seven/{part}.csv", as_csv(shuffled[part::7]))
    site.run("--events", site.folder / "seven", sets=[*sets, "engine.rows_per_task=500", "engine.rows_per_block=1200"])
    assert site.tables() == whole


def test_thresholds_are_exact_and_inclusive_and_repeats_count_once(whole_site):
    site, sets = whole_site, ["clusters.threshold=0.5", "clusters.min_visitors=1", "baskets.min_baskets=1"]
    members = {"X": "ab", "Y": "abcdf", "P": "gh", "Q": "ghij", "A": "uuu", "B": "u", "gone": "u"}
    visits = [(user, item, f"2026-01-0{n + 1}") for item, users in members.items() for n, user in enumerate(users)]
    for listed in "X Y P Q A B gone", "X Y P Q A B":
        inputs = {"events": as_csv(visits, "user_id,item_id,date"), "catalog": f"item_id {listed}".replace(" ", "\n")}
        options = [part for name, text in inputs.items() for part in (f"--{name}", site.file(f"{name}.csv", text))]
        site.run(*["baskets"] * ("gone" in listed), *options, sets=sets)
    assert site.table("item_clusters") == [("A", "A"), ("A", "B"), ("P", "P"), ("P", "Q")]
    assert [row for row in site.table("basket_rules") if row[0] == "A"] == [("A", "B", 1, 1, 0.1, 1.0, 10.0)]


def test_lsh_records_its_true_recall(site):
    sets = ["similar.method=lsh", "similar.top_n=3", "similar.recall=0.8", "engine.rows_per_block=2000"]
    printed = site.run("--events", site.file("log.csv", as_csv(LOG)), sets=sets)
    exact = oracles.similar_items(LOG, 999)
    assert {row[:2] + row[3:] for row in site.table("similar_items")} <= {row[:2] + row[3:] for row in exact}
    best = {row[:2] for row in exact if row[2] <= 3}
    recall = site.record()["jobs"]["similar"]["lsh"]["recall"]
    assert recall == pytest.approx(len(best & site.pairs()) / len(best)) and 0.75 < recall < 1
    assert f"recall {recall:.3f}" in printed


def test_a_crawler_alone_gives_empty_tables(whole_site):
    log = whole_site.file("log.csv", as_csv(("bot", f"i{n}") for n in range(50_000)))
    whole_site.run("--events", log, sets=["similar.method=lsh"])
    tables = whole_site.tables()
    assert [reason.split()[-1] for _, _, reason in tables.pop("excluded_visitors")] == [
        "basket_rules",
        "item_clusters",
        "similar_items",
    ]
    assert len(tables) == 5 and not any(tables.values())
