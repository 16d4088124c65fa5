"""The `similar` job."""

from typing import Any

from tastemill.jobs import visits
from tastemill.jobs.night import Night
from tastemill.similarity import plan, recall
from tastemill.warehouse.tables import SIMILAR_ITEMS

TABLES = [SIMILAR_ITEMS]


def run(night: Night) -> dict[str, Any]:
    settings, gathered = night.settings.similar, visits.by_visitor(night, SIMILAR_ITEMS)
    record: dict[str, Any] = gathered.census._asdict()
    if settings.method == "lsh":
        rows, record["lsh"] = recall.similar_items(gathered, settings, night.settings.minhash, night.cleanup)
    else:
        rows = plan.similar_items(gathered, settings)
    night.write(SIMILAR_ITEMS, rows)
    return record | {"events": gathered.events}
