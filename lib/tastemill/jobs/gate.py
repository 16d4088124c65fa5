"""Run the checks between a night's stages, and hold the night back if one fails."""

import datetime as dt
from typing import Any

from pyspark.sql import functions as F

from tastemill.errors import HeldBack
from tastemill.jobs import JOBS
from tastemill.jobs.night import Night
from tastemill.warehouse import checks, event_store, nights
from tastemill.warehouse.nights import digest

MAX_DAYS_TO_COMPARE = 7


class Gate:
    def __init__(self, night: Night) -> None:
        self._night, self._settings = night, night.settings.checks
        self._findings: dict[str, str | None] = {}

    @property
    def record(self) -> dict[str, Any]:
        failed = {name: finding for name, finding in self._findings.items() if finding}
        return {"passed": [name for name in self._findings if name not in failed], "forced": failed}

    def check_inputs(self) -> None:
        night, days = self._night, self._night.days()
        counted = {day: event_store.count_rows(night.out, day) for day in days}
        findings = {"stored rows": checks.stored_rows(counted, {day: night.store.days[day] for day in days})}
        night.keeps_cache &= not findings["stored rows"]  # it would lack the rows even once they are restored
        if night.store.has_times and days:
            last_day = dt.date.fromisoformat(max(days if night.request.date else night.store.days))
            findings["staleness"] = checks.staleness(last_day, night.request.date or night.today, self._settings)
            latest = max((day for day in nights.recorded(night.out) if day <= str(night.today)), default=None)
            if latest and latest < str(night.day):  # days after it may be those that were held back
                trusted = {
                    day: rows for day, rows in night.store.days.items() if day <= latest or day == str(night.day)
                }
                findings["volume"] = checks.volume(trusted, night.day, self._settings)
        if night.catalog and night.store.rows(days[-1:]) >= checks.MIN_ITEMS and not findings["stored rows"]:
            seen = night.events(days[-1:]).select("item_id").distinct().join(night.items, "item_id", "left")
            unknown = F.when(F.col("product_id").isNull(), F.col("item_id"))
            counts = seen.agg(F.count("*"), F.count(unknown), F.min(unknown)).collect()[0]
            findings["unknown items"] = checks.unknown_items(counts[0], counts[1], counts[2], self._settings)
        self._judge(findings)

    def check_tables(self, job: str, result: dict[str, Any]) -> None:
        """A job's `basis` stands for whatever else it depends on, besides settings and stored inputs."""
        night, findings = self._night, {}
        relevant = night.settings.model_dump(include={job, *JOBS[job].sections, "catalog", "identity", "retention"})
        for table in JOBS[job].tables:
            figures = night.figures[table.name]
            figures |= {"events": result["events"], "settings": digest(relevant, result.get("basis"))}
            findings[f"{table.name}: unique keys"] = checks.unique_keys(figures)
            findings[f"{table.name}: score range"] = checks.score_range(figures)
            day, before = night.last_figures(table)
            is_comparable = (night.day - day).days <= MAX_DAYS_TO_COMPARE and not night.request.replace_from
            if is_comparable and before.get("settings") == figures["settings"]:
                findings[f"{table.name}: score shift"] = checks.score_shift(figures, before, self._settings)
                findings[f"{table.name}: coverage"] = checks.coverage(figures, before, self._settings)
        self._judge(findings)

    def _judge(self, findings: dict[str, str | None]) -> None:
        self._findings |= findings
        failed = [f"  {name}: {finding}" for name, finding in findings.items() if finding]
        if failed and not self._night.request.force:
            advice = "The events are stored, and the last good night is still the latest. --force overrides."
            raise HeldBack("\n".join([f"A check held back the night of {self._night.day}:", *failed, advice]))
