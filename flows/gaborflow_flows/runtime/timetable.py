"""When scheduled runs happen."""

import re
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError
from tzlocal import get_localzone_name

from gaborflow.errors import InputError
from gaborflow.settings import suggestion

_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True)
class Timetable:
    cron: str | None
    seconds: int
    timezone: str

    @classmethod
    def parse(cls, cron: str | None, interval: str | None, timezone: str | None) -> "Timetable":
        if (cron is None) == (interval is None):
            raise InputError('give either --cron, such as "0 3 * * *", or --interval, such as 6h')
        if timezone and timezone not in available_timezones():
            raise InputError(f"no time zone {timezone!r}; {suggestion(timezone, sorted(available_timezones()))}")
        zone = timezone or get_localzone_name() or "UTC"
        if cron is None:
            if not (found := re.fullmatch(r"([1-9][0-9]{0,6}) ?([smhd]?)", str(interval).strip())):
                raise InputError(f"an interval is a number and s, m, h or d, such as 6h, not {interval!r}")
            return cls(None, int(found[1]) * _SECONDS[found[2]], zone)
        try:
            if len(cron.split()) != 5:
                raise CronSimError("it takes five fields")
            CronSim(cron, datetime.now())
        except CronSimError as error:
            raise InputError(f"{cron!r} is not a cron expression: {error}") from None
        return cls(cron, 0, zone)

    def __str__(self) -> str:
        when = CronSim(self.cron, datetime.now()).explain() if self.cron else f"Every {self.seconds:,} seconds"
        return f"{when[0].lower()}{when[1:]}, {self.timezone} time"
