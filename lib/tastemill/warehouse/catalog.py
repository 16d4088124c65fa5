"""OUT/catalog: every item that any catalog has listed. One that the newest lacks is withdrawn."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from tastemill.engine import commit, parcels, paths
from tastemill.engine.arrays import mask
from tastemill.engine.commit import Commit
from tastemill.engine.paths import AnyPath
from tastemill.errors import InputError
from tastemill.inputs import chunks, columns, ids, reader
from tastemill.inputs.forgotten import Forgotten
from tastemill.inputs.sources import Source, unchanged
from tastemill.inputs.tally import Chunk, Reason, Tally
from tastemill.settings import CatalogSettings
from tastemill.warehouse import event_store
from tastemill.warehouse.ingest import fingerprints

FORMAT = 1
FOLDER, MANIFEST = "catalog", "_catalog.json"


def manifest(out: AnyPath) -> dict[str, Any] | None:
    if (out / FOLDER / MANIFEST).exists():
        return commit.read_versioned(out / FOLDER / MANIFEST, FORMAT)
    if paths.children(out / FOLDER):
        raise InputError(f"{out / FOLDER} holds files that tastemill did not write. Choose another --out.")
    return None


def read(spark: SparkSession, out: AnyPath, stored: dict[str, Any]) -> DataFrame:
    schema = f"{event_store.ddl(stored['columns'])}, withdrawn boolean"
    return spark.read.schema(schema).parquet(paths.literal_uri(out / FOLDER))


def update(spark: SparkSession, change: Commit, given: reader.Input, settings: CatalogSettings) -> dict[str, Any]:
    """Stage the stored catalog merged with the given one, and return the counts for the run record."""
    stored, seen = manifest(change.out), fingerprints(given, settings)
    if stored and seen and stored["files"] == seen:
        return {"files": len(seen), "unchanged_files": len(seen)}

    def pick(header: Sequence[str]) -> dict[str, str]:
        return columns.pick_catalog(header, settings)

    with unchanged(given):
        found = reader.sources_of(spark, given, settings, pick, change.scratch / "catalog-files")
        kept, tally, found = reader.read(spark, found, pick, _clean)
    try:
        reader.keep_rejected(kept, tally, change, "catalog", settings, Forgotten())
        if not tally.used:
            raise InputError("The catalog has no items, and would withdraw every one. Nothing was changed.")
        names = sorted({column for source in found for column in source.picks})
        listed = _one_row_each(kept, names, settings)
        if stored:
            gone = read(spark, change.out, stored).join(listed, "item_id", "left_anti")
            listed = listed.unionByName(gone.withColumn("withdrawn", F.lit(True)), allowMissingColumns=True)
        folder, totals = change.stage(FOLDER), Observation()
        listed = listed.observe(totals, F.count_if("withdrawn").alias("withdrawn"), F.min("conflict").alias("conflict"))
        listed.drop("conflict").write.parquet(paths.uri(folder))
    finally:
        kept.unpersist()
    if totals.get["conflict"]:
        raise InputError(f"The catalog lists {totals.get['conflict']}. Give each item one row. Nothing was changed.")
    all_names = sorted({*names, *(stored["columns"] if stored else ())})
    content = {"columns": all_names, "listed": names, "withdrawn": totals.get["withdrawn"], "files": seen}
    commit.write_json(folder / MANIFEST, {"format": FORMAT, **content})
    return {"files": len(seen), "unchanged_files": 0, **tally.counts(), "withdrawn": content["withdrawn"]}


def _clean(chunk: Chunk, _source: Source, _tally: Tally) -> pa.Table:
    values = {
        name: (ids.as_text if name == "item_id" else ids.details)(column) for name, column in chunk.columns.items()
    }
    if not values:  # a JSON file whose keys are not yet known
        return pa.table({})
    chunk.drop(mask(values["item_id"].is_null()), Reason.NO_ITEM)
    return pa.table(values).filter(chunk.used)


def _one_row_each(kept: DataFrame, names: list[str], settings: CatalogSettings) -> DataFrame:
    """Merge the rows of an item. `conflict` tells of two that disagree on where the item belongs."""
    rows = event_store.as_frame(parcels.at(kept, chunks.ROWS), names)
    described = columns.describe(columns.detail_headers(names), settings)
    disagreements = [
        F.when(
            F.min(name) != F.max(name),
            F.format_string("item %s under both %s and %s", "item_id", F.min(name), F.max(name)),
        )
        for name in filter(None, [*described.levels, described.parent_id])
    ]
    merged = [F.max(name).alias(name) for name in names if name != "item_id"]
    conflict = F.coalesce(*disagreements, F.lit(None).cast("string")).alias("conflict")
    return rows.groupBy("item_id").agg(*merged, F.lit(False).alias("withdrawn"), conflict)
