"""The demo's log and catalog, with names that people can read."""

import importlib.resources
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tastemill.demo.shop import BRANDS_PER_CATEGORY, Shop
from tastemill.errors import InputError

EVENTS, USERS, DAYS = 100_000, 3_000, 60
DEPARTMENTS = {
    "Outdoors": ["Tent", "Backpack", "Sleeping bag", "Headlamp", "Hiking boot", "Camp chair"],
    "Kitchen": ["Kettle", "Frying pan", "Teapot", "Blender", "Mixing bowl", "Coffee grinder"],
    "Clothing": ["Raincoat", "Jumper", "Shirt", "Sun hat", "Sock", "Belt"],
    "Electronics": ["Speaker", "Keyboard", "Camera", "Charger", "Monitor", "Radio"],
    "Home": ["Lamp", "Blanket", "Cushion", "Mirror", "Rug", "Vase"],
}
BRANDS = ["Alder", "Brook", "Cinder", "Dune", "Ember", "Fern", "Granite", "Heath"]
LINES = ["Classic", "Light", "Pro", "Compact"]


class Demo(NamedTuple):
    events: Path
    catalog: Path
    tags: Path
    sample_item: str
    sample_user: str


def write(out: Path) -> Demo:
    folder = out / "demo-input"
    if (out / "events").exists() and not folder.exists():
        raise InputError(f"{out} holds real events, and the demo would add made-up ones. Choose another --out.")
    kinds = [(department, kind) for department, names in DEPARTMENTS.items() for kind in names]
    shop = Shop(len(kinds) ** 2, seed=1)
    departments, nouns = (pa.array(column).take(shop.category) for column in zip(*kinds, strict=True))
    brands = pa.array(BRANDS).take(shop.rank % BRANDS_PER_CATEGORY)
    lines = pa.array(LINES).take(shop.rank // BRANDS_PER_CATEGORY)
    catalog = {
        "item_id": shop.item_ids,
        "title": pc.binary_join_element_wise(brands, lines, shop.colours, pc.utf8_lower(nouns), " "),
        "department": departments,
        "category": pc.binary_join_element_wise(nouns, "s", ""),
        "brand": brands,
        "colour": shop.colours,
    }
    events = pa.concat_tables(shop.events(EVENTS, USERS, DAYS))
    demo = Demo(
        folder / "events.csv",
        folder / "catalog.csv",
        folder / "tags.yaml",
        shop.item_ids[0].as_py(),
        events["user_id"][0].as_py(),
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}.") from None
    pyarrow.csv.write_csv(pa.table(catalog), demo.catalog)
    pyarrow.csv.write_csv(events.sort_by("timestamp"), demo.events)
    demo.tags.write_bytes(importlib.resources.files(__package__).joinpath("tags.yaml").read_bytes())
    return demo
