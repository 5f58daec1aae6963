"""When a schedule fires. Cron is matched against the wall clock, and each reading of it fires once."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from croniter import croniter

from urbanloc.errors import InputError


def check(cron: str, time_zone: str) -> None:
    if time_zone == "localtime" or time_zone not in available_timezones():
        raise InputError(f"There is no time zone {time_zone!r}. Use a name such as Europe/Berlin or UTC.")
    if len(cron) > 500 or not (len(cron.split()) == 5 or cron.startswith("@")):
        raise InputError(f"{cron!r} is not five fields: minute, hour, day, month and weekday, such as '30 2 * * *'.")
    if re.search(r"\br\b", cron, re.IGNORECASE):
        raise InputError(f"{cron!r} has a random field, so it could fire twice in a day. Give a time.")
    try:
        croniter(cron, datetime.now()).get_next(datetime)
    except (ValueError, LookupError, ArithmeticError) as error:
        raise InputError(f"The schedule {cron!r} would never fire: {error}") from None


def next_run(cron: str, time_zone: str, after: datetime) -> datetime:
    """A time in the hour that the clocks skip comes an hour later. One in the repeated hour comes the first time."""
    zone = ZoneInfo(time_zone)
    readings = croniter(cron, after.astimezone(zone).replace(tzinfo=None))
    while True:
        moment: datetime = readings.get_next(datetime).replace(tzinfo=zone).astimezone(UTC)
        if moment > after:
            return moment
