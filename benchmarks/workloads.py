"""The logs that benchmarks run on. Each becomes FOLDER/events/*.parquet, and a shop also FOLDER/catalog.parquet."""

from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tastemill.demo.shop import BRANDS_PER_CATEGORY, Shop, labels

PUBLIC_DATA = Path(__file__).parents[2] / "shared/data"
SHOPS = {  # events, users, items, spread, seed
    "shop-1m": (1_000_000, 50_000, 20_000, 1.2, 2),
    "shop-1m-skewed": (1_000_000, 50_000, 20_000, 1.6, 3),
    "shop-10m": (10_000_000, 500_000, 200_000, 1.2, 4),
    "shop-10m-skewed": (10_000_000, 500_000, 200_000, 1.5, 5),
}
PUBLIC_LOGS = {
    "gowalla": "SELECT #1 AS user_id, #2 AS item_id FROM read_csv($1 || '/gowalla/train.tsv.gz', all_varchar = true)",
    "online-retail": """
        SELECT CustomerID AS user_id, StockCode AS item_id
        FROM read_csv($1 || '/online-retail/*.gz', all_varchar = true, quote = '"')
        WHERE CustomerID IS NOT NULL AND Quantity::INT > 0""",
    "online-retail-orders": """
        SELECT InvoiceNo AS order_id, trim(StockCode) AS item_id
        FROM read_csv($1 || '/online-retail/*.gz', all_varchar = true, quote = '"') WHERE Quantity::INT > 0""",
}
NAMES = [*SHOPS, *(["gowalla", "online-retail"] if PUBLIC_DATA.exists() else ())]


def write(name, folder):
    if name in SHOPS:
        write_shop(folder, *SHOPS[name])
    else:
        (folder / "events").mkdir(parents=True)
        log = duckdb.sql(PUBLIC_LOGS[name], params=[str(PUBLIC_DATA)]).to_arrow_table()
        pq.write_table(log, folder / "events/part.parquet")


def write_dense(folder, users, items, share, family, kept):
    """Items in families. A family has `share` of all users, and each of its items keeps `kept` of those."""
    (folder / "events").mkdir(parents=True)
    rng, audience = np.random.default_rng(1), int(users * share)
    audiences = np.repeat([rng.choice(users, audience, replace=False) for _ in range(items // family)], family, axis=0)
    item, place = np.nonzero(rng.random(audiences.shape) < kept)
    log = pa.table({"user_id": labels("u", audiences[item, place]), "item_id": labels("i", item)})
    pq.write_table(log, folder / "events/part.parquet")


def write_shop(folder, events, users, items, spread, seed, days=90):
    (folder / "events").mkdir(parents=True)
    shop = Shop(items, seed)
    catalog = {
        "item_id": shop.item_ids,
        "department": labels("d", shop.category % 20),
        "category": labels("c", shop.category),
        "brand": labels("b", shop.category * BRANDS_PER_CATEGORY + shop.rank % BRANDS_PER_CATEGORY),
        "colour": shop.colours,
    }
    pq.write_table(pa.table(catalog), folder / "catalog.parquet")
    for number, part in enumerate(shop.events(events, users, days, spread)):
        pq.write_table(part, folder / f"events/part-{number:04}.parquet")
