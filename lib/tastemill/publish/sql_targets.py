"""The SQL table that takes a result: found or created, and matched column by column."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from tastemill.errors import InputError
from tastemill.settings import SqlTable
from tastemill.warehouse.tables import Table

TYPES: dict[pa.DataType, Any] = {
    pa.int32(): sa.Integer,
    pa.int64(): sa.BigInteger,
    pa.float64(): sa.Double,
    pa.bool_(): sa.Boolean,
    pa.date32(): sa.Date,
}
STAMPS = ["created_at", "updated_at"]
MYSQL_OPTIONS: dict[str, Any] = {"mysql_engine": "InnoDB", "mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_bin"}
MYSQL_DUPLICATE = 1062


class Target(NamedTuple):
    table: sa.Table
    dialect: str
    sources: dict[str, str]  # by the target's column
    constants: dict[str, str | None]
    now: list[str]
    text_keys: list[str]


def prepare(connection: sa.Connection, result: Table, chosen: SqlTable) -> Target:
    """A table that is missing is created, unless the settings describe columns of its own."""
    schema, _, name = (chosen.name or result.name).rpartition(".")
    setting, dialect = f"sql.tables.{result.name}", connection.dialect.name
    if not sa.inspect(connection).has_table(name, schema or None):
        if chosen.columns or chosen.constants or chosen.now:
            raise InputError(f"The database has no table {chosen.name or result.name}. Check {setting}.name.")
        columns = [sa.Column(field.name, TYPES.get(field.type, sa.Text)) for field in result.schema]
        index = sa.Index(f"{name}_by_key", columns[0], mysql_length=64 if result.schema[0].type == "string" else None)
        sa.Table(name, sa.MetaData(), *columns, index, schema=schema or None, **MYSQL_OPTIONS).create(connection)
    mended = [("column_reflect", _undouble_backticks)] * (dialect == "mysql")
    table = sa.Table(
        name, sa.MetaData(), schema=schema or None, autoload_with=connection, resolve_fks=False, listeners=mended
    )
    if dialect == "mysql" and (engine := table.kwargs.get("mysql_engine", "a view")) not in ("InnoDB", "ROCKSDB"):
        raise InputError(f"{table.fullname} is {engine}, which has no transactions. Change it to InnoDB.")

    present = table.c.keys()
    if unknown := [
        column for column in [*chosen.columns, *chosen.constants, *(chosen.now or ())] if column not in present
    ]:
        raise InputError(f"{setting} names {unknown[0]}, but the columns of {table.fullname} are {', '.join(present)}.")
    if unknown := [source for source in chosen.columns.values() if source and source not in result.names]:
        raise InputError(f"{setting}.columns: {result.name} has no {unknown[0]}, but {', '.join(result.names)}.")
    alike = {c: c.lower() for c in present if c.lower() in result.names and c.lower() not in chosen.columns.values()}
    alike = {column: source for column, source in alike.items() if column not in chosen.constants}
    sources = {column: source for column, source in (alike | chosen.columns).items() if source}
    keys = result.names[: result.key_columns]
    if lost := [key for key in keys if key not in sources.values()]:
        raise InputError(
            f"No column of {table.fullname} takes {lost[0]}. Set {setting}.columns.COLUMN={lost[0]}, "
            f"where COLUMN is one of {', '.join(present)}."
        )
    now = (
        [column for column in STAMPS if column in present and column not in sources]
        if chosen.now is None
        else chosen.now
    )
    text_keys = [c for c, source in sources.items() if source in keys and isinstance(table.c[c].type, sa.String)]
    return Target(table, dialect, sources, chosen.constants, now, text_keys)


def _undouble_backticks(_inspector: Any, _table: Any, column: dict[str, Any]) -> None:
    """SQLAlchemy leaves them as MySQL quotes them."""
    column["name"] = column["name"].replace("``", "`")


@contextlib.contextmanager
def keeping_keys_apart(connection: sa.Connection, target: Target) -> Iterator[None]:
    """Refuse, around the inserts, a MySQL collation under which `85123A` and `85123a` are one id."""

    def refusal(columns: list[str]) -> InputError:
        return InputError(
            f"The collation of {' or '.join(str(target.table.c[column]) for column in columns)} takes different "
            "ids for one. Change it to CHARACTER SET utf8mb4 COLLATE utf8mb4_bin. No row was changed."
        )

    def is_exact(column: Any) -> bool:
        return str(column.type.collation or target.table.kwargs.get("mysql_collate")).endswith("_bin")

    loose = [name for name in target.text_keys if target.dialect == "mysql" and not is_exact(target.table.c[name])]
    try:
        yield
    except connection.dialect.loaded_dbapi.IntegrityError as error:
        if loose and error.args[0] == MYSQL_DUPLICATE:
            raise InputError(f"{error.args[1]}. {refusal(loose)}") from None
        raise
    for name in loose:
        column = target.table.c[name]
        counts = (sa.func.count(sa.distinct(each)) for each in (column, sa.func.hex(column)))
        if len(set(connection.execute(sa.select(*counts)).one())) > 1:
            raise refusal([name])
