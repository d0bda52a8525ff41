"""When a cron expression next fires, in a time zone whose clocks may change."""

import datetime
import functools
import itertools
import zoneinfo
from collections.abc import Iterator

from cronsim import CronSim, CronSimError

from analysis.errors import InputError


@functools.cache
def time_zone_choices() -> list[tuple[str, str]]:
    return [(name, name) for name in sorted(zoneinfo.available_timezones())]


def next_times(cron: str, time_zone: str, after: datetime.datetime, count: int) -> list[datetime.datetime]:
    """A fixed time that a clock change skips or repeats still fires once that day."""
    if len(cron.split()) != 5:
        raise InputError(f"{cron!r} is not a cron time: it needs minute, hour, day, month and weekday.")
    try:
        times = list(itertools.islice(_times(cron, zoneinfo.ZoneInfo(time_zone), after), count))
    except (CronSimError, ValueError) as error:
        raise InputError(f"{cron!r} is not a cron time: {str(error).lower()}.") from None
    if not times:
        raise InputError(f"{cron!r} never comes.")
    return times


def next_time(cron: str, time_zone: str, after: datetime.datetime) -> datetime.datetime:
    return next_times(cron, time_zone, after, 1)[0]


def describe(cron: str) -> str:
    return CronSim(cron, datetime.datetime.now(datetime.UTC)).explain()


def _times(cron: str, zone: zoneinfo.ZoneInfo, after: datetime.datetime) -> Iterator[datetime.datetime]:
    for local in CronSim(cron, after.astimezone(zone)):
        # Compared in UTC: inside a repeated hour, a later wall time can be an earlier moment.
        if (moment := local.astimezone(datetime.UTC)) > after:
            yield moment
