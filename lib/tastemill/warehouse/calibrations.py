"""OUT/calibrations: one folder for each day on which the profile model was fitted."""

import datetime as dt

import pyarrow.parquet as pq

from tastemill.engine import commit, paths
from tastemill.engine.commit import Commit
from tastemill.engine.paths import AnyPath
from tastemill.profiles.calibration import Calibration

FORMAT = 1
FOLDER, FILE, PRIORS = "calibrations", "calibration.json", "priors.parquet"


def newest(out: AnyPath, day: dt.date) -> Calibration | None:
    """The newest that is not after `day`."""
    earlier = [folder for folder in paths.children(out / FOLDER) if "0" <= folder.name <= str(day)]
    if not earlier:
        return None
    content = commit.read_versioned(earlier[-1] / FILE, FORMAT)
    with (earlier[-1] / PRIORS).open("rb") as stream:
        return Calibration(dt.date.fromisoformat(earlier[-1].name), **content, priors=pq.ParquetFile(stream).read())


def drop_from(change: Commit, day: dt.date) -> None:
    for folder in paths.children(change.out / FOLDER):
        if folder.name >= str(day):
            change.drop(f"{FOLDER}/{folder.name}")


def save(change: Commit, calibration: Calibration) -> None:
    folder = change.stage(f"{FOLDER}/{calibration.day}")
    content = {name: value for name, value in calibration._asdict().items() if name not in ("day", "priors")}
    commit.write_json(folder / FILE, {"format": FORMAT, **content})
    with (folder / PRIORS).open("wb") as stream:
        pq.write_table(calibration.priors, stream)
