"""`tastemill publish`: choose the night, hold OUT still, and hand over to the store's publisher."""

import datetime as dt
import importlib
from collections.abc import Sequence
from typing import Any

from tastemill.engine import commit, session
from tastemill.errors import InputError
from tastemill.publish import edition
from tastemill.segments import scan
from tastemill.settings import Settings
from tastemill.warehouse import tables


def publish(
    store: str,
    names: Sequence[str],
    out_path: str,
    date: dt.date | None,
    write_only: bool,
    load_only: bool,
    settings: Settings,
) -> dict[str, str]:
    """Returns a line for each table."""
    if (write_only or load_only) and (store != "hbase" or (load_only and (write_only or date))):
        raise InputError("--write-only and --load-only are for hbase, one at a time. --date goes with the writing.")
    if store == "solr" and names:
        raise InputError("A user's document in Solr holds all of their profile, so name no table.")
    out = session.locate(out_path, settings.spark_properties)
    if not out.exists():
        raise InputError(f"There is no folder {out}. Pass the --out of `tastemill run`.")
    try:
        publisher: Any = importlib.import_module(
            f"tastemill.publish.{'hbase.publisher' if store == 'hbase' else store}"
        )
        with commit.writing(out):
            if load_only:
                return publisher.load_only(out, names, settings)
            if store == "solr":
                return publisher.publish(out, scan.editions(out, date), settings)
            if store == "sql":
                editions = edition.choose(out, names or list(settings.sql.tables), date, tables.ALL)
                return publisher.publish(editions, settings.sql)
            editions = edition.choose(out, names, date, list(edition.SERVED))
            return publisher.publish(out, editions, settings, *[write_only] * (store == "hbase"))
    except ModuleNotFoundError as error:
        raise InputError(f"{error.name} is not installed. In tastemill's folder: pip install '.[{store}]'") from None
