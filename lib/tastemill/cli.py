"""The `tastemill` command. Each command imports what it needs, so that `show` starts quickly."""

import datetime as dt
import functools
import json
import logging
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from tastemill import config
from tastemill.errors import HeldBack, InputError, StoreError
from tastemill.explore import lookup, results, text
from tastemill.settings import CatalogSettings, Settings

JOB_NAMES = ["similar", "clusters", "baskets", "profiles", "recommend"]
MACHINE_FAULTS = "No space left on device|Disk quota exceeded|Read-only file system|Permission denied|OutOfMemoryError"
INTACT = "The last good night is whole, and the command can be run again."


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        commands(arguments, prog_name="tastemill")
    except InputError as error:
        click.echo(f"Error: {text.printable(str(error))}", err=True)
        sys.exit(2)
    except StoreError as error:
        click.echo(f"Error: {text.printable(str(error))}", err=True)
        sys.exit(1)
    except HeldBack as error:
        click.echo(text.printable(str(error)), err=True)
        sys.exit(3)
    except Exception as error:
        if not (cause := re.search(MACHINE_FAULTS, str(error))):
            raise
        place = f" ({error.filename})" if isinstance(error, OSError) and error.filename else ""
        click.echo(f"Error: {cause[0]}{place}. {INTACT}", err=True)
        sys.exit(1)


def _with_settings(command: Callable[..., None]) -> Callable[..., None]:
    @click.option("--config", "file", type=click.Path(path_type=Path), metavar="FILE.yaml", help="Settings file.")
    @click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One setting; may be repeated.")
    @functools.wraps(command)
    def loaded(file: Path | None, assignments: Sequence[str], **options: Any) -> None:
        if "sweeps" in options:
            assignments = [*assignments, *(f"evaluate.k={k}" for k in [options.pop("k")] if k)]
            options["sweeps"] = config.variants(file, assignments, options["sweeps"])
        logging.getLogger().addFilter(lambda record: "KeyboardInterrupt" not in record.getMessage())  # py4j's traceback
        try:
            command(settings=config.load(file, assignments), **options)
        except KeyboardInterrupt:
            raise click.ClickException(f"Interrupted. {INTACT}") from None

    return loaded


def _day(_context: click.Context, _option: click.Parameter, value: str | None) -> dt.date | None:
    try:
        return None if value is None else dt.date.fromisoformat(value)
    except ValueError:
        raise click.BadParameter(f"{value!r} is not a day written as YYYY-MM-DD") from None


def _path(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    if value == "":  # an unset shell variable would mean the current folder
        raise click.BadParameter("the path is empty")
    return value


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tastemill")
def commands() -> None:
    """Turn a behaviour log into similar items and preference profiles."""


@commands.command()
@click.argument("jobs", nargs=-1, type=click.Choice(JOB_NAMES))
@click.option("--events", metavar="PATH", callback=_path, help="A file, folder, glob or table:db.name.")
@click.option("--catalog", metavar="PATH", callback=_path, help="The items on offer, with titles and categories.")
@click.option("--out", required=True, metavar="DIR", callback=_path, help="Where events and results are kept.")
@click.option(
    "--date", metavar="DAY", callback=_day, help="The last day counted. Default: the log's last before today."
)
@click.option("--replace-from", metavar="DAY", callback=_day, help="First drop stored events from this day on.")
@click.option("--rebuild", is_flag=True, help="Compute profiles from all events, not from the cache.")
@click.option("--force", is_flag=True, help="Commit the night even if a check fails.")
@click.option("--recalibrate", is_flag=True, help="Fit the profile model again tonight.")
@_with_settings
def run(settings: Settings, **request: Any) -> None:
    """Store new events and run the named jobs, or every job that the inputs allow."""
    from tastemill import nightly
    from tastemill.warehouse.hive import HELD

    record = nightly.run(nightly.Request(**request), settings)
    click.echo(text.summary(record))
    if (problem := record.get("hive", {}).get("problem")) not in (None, HELD):
        raise StoreError(f"Readers of Hive are left with an old night: {problem}")


@commands.command()
@click.argument("kind", type=click.Choice(["item", "user"]))
@click.argument("key", metavar="ID")
@click.option("--out", required=True, metavar="DIR", callback=_path, help="The folder that `run` wrote.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_with_settings
def show(kind: str, key: str, out: str, as_json: bool, settings: Settings) -> None:
    """Show an item's neighbours, rules and cluster, or a user's profile from the latest night."""

    find, describe = (lookup.item, text.item) if kind == "item" else (lookup.user, text.user)
    found = find(results.locate(out, settings.spark_properties), key)
    click.echo(json.dumps(found, indent=2) if as_json else describe(found))


@commands.command()
@click.option("--events", metavar="PATH", callback=_path, help="The log. Default: the events stored in --out.")
@click.option("--catalog", metavar="PATH", callback=_path, help="The items of --events.")
@click.option("--test", metavar="PATH", callback=_path, help="Judge on these events, not on the log's last days.")
@click.option("--out", metavar="DIR", callback=_path, help="The folder that `run` wrote. Its results stay as they are.")
@click.option("--date", metavar="DAY", callback=_day, help="The last day that is fitted on.")
@click.option("--k", type=click.IntRange(1, 1000), help="The length of the lists. Default: evaluate.k, 10.")
@click.option("--sweep", "sweeps", multiple=True, metavar="KEY=[A,B]", help="Values to compare; may be repeated.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_with_settings
def evaluate(
    test: str | None, sweeps: list, as_json: bool, settings: Settings, out: str | None, **request: Any
) -> None:
    """Fit on the earlier part of a log, and measure how well that foretells the later part."""
    from tastemill.evaluation import command
    from tastemill.evaluation.text import evaluation
    from tastemill.jobs.night import Request

    result = command.evaluate(Request(out or "", **request), test, settings, sweeps)
    click.echo(json.dumps(result, indent=2) if as_json else evaluation(result))


@commands.command()
@click.option("--out", required=True, metavar="DIR", callback=_path, help="The folder that `run` wrote.")
@click.option("--date", metavar="DAY", callback=_day, help="The night. Default: the latest.")
@click.option("--to", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Default: OUT/report.html.")
@_with_settings
def report(out: str, date: dt.date | None, to: Path | None, settings: Settings) -> None:
    """Write one night as an HTML page that works offline."""
    from tastemill.explore import report

    night = results.Results(out, date, settings.spark_properties)
    page, file = report.page(night).encode(), to or night.out / "report.html"
    try:
        with file.open("wb") as stream:
            stream.write(page)
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Choose another place with --to.") from None
    click.echo(file)


@commands.command()
@click.argument("store", type=click.Choice(["hbase", "redis", "sql"]))
@click.argument("names", nargs=-1, metavar="[TABLE]...")
@click.option("--out", "out_path", required=True, metavar="DIR", callback=_path, help="The folder that `run` wrote.")
@click.option("--date", metavar="DAY", callback=_day, help="The night to publish. Default: the latest.")
@click.option("--write-only", is_flag=True, help="For hbase: write the HFiles under OUT/hfiles, and stop.")
@click.option("--load-only", is_flag=True, help="For hbase: load the HFiles that are under OUT/hfiles.")
@_with_settings
def publish(**request: Any) -> None:
    """Replace the named tables in a store, or all that applications read, with a night's."""
    from tastemill.publish import command

    for table, result in command.publish(**request).items():
        click.echo(text.printable(f"{table}: {result}"))


@commands.command()
@click.argument("users", nargs=-1, required=True, metavar="USER...")
@click.option("--out", required=True, metavar="DIR", callback=_path, help="The folder that `run` wrote.")
@_with_settings
def forget(users: Sequence[str], out: str, settings: Settings) -> None:
    """Remove users from everything under OUT, and ignore their events from now on."""
    from tastemill import forget

    click.echo(text.forgotten(*forget.forget(out, [user.strip() for user in users], settings)))


@commands.command()
@click.option("--out", default="demo-out", show_default=True, type=click.Path(path_type=Path), metavar="DIR")
@_with_settings
def demo(out: Path, settings: Settings) -> None:
    """Make up a small shop, run the night on it, and show some results."""
    from tastemill import nightly
    from tastemill.demo import inputs

    shop = inputs.write(out)
    if "catalog" not in settings.model_fields_set:
        settings = settings.model_copy(update={"catalog": CatalogSettings(attributes=["brand", "colour"])})
    request = nightly.Request(str(out), events=str(shop.events), catalog=str(shop.catalog))
    click.echo(text.summary(nightly.run(request, settings)))
    click.echo(f"\n{text.item(lookup.item(out, shop.sample_item), limit=5)}")
    click.echo(f"\n{text.user(lookup.user(out, shop.sample_user), limit=3)}")
    click.echo(f"\nNext: tastemill show item {shop.sample_item} --out {out}")
