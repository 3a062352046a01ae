"""Hourly quotas, counted in memory in fixed windows. No I/O; the caller gives the time."""

from collections import OrderedDict
from dataclasses import dataclass

WINDOW_MS = 3_600_000
_MAX_WINDOWS = 200_000


@dataclass(slots=True)
class _Window:
    ends_ms: int
    used: int = 0


class Quota:
    def __init__(self, per_hour: int, name: str = "") -> None:
        """A `per_hour` of 0 means no limit."""
        self.per_hour = per_hour
        self.name = name
        self._windows: OrderedDict[str, _Window] = OrderedDict()  # the soonest to end first

    def usage(self, who: str, now_ms: int) -> tuple[int, int]:
        """How much is used, and how long until the window ends."""
        window = self._windows.get(who)
        if window is None or window.ends_ms <= now_ms:
            return 0, WINDOW_MS
        return window.used, window.ends_ms - now_ms

    def retry_after_ms(self, who: str, now_ms: int, count: int = 1) -> int | None:
        """Returns the time until the quota renews, or None if it has room for `count` more."""
        used, left_ms = self.usage(who, now_ms)
        return left_ms if self.per_hour and used + count > self.per_hour else None

    def spend(self, who: str, now_ms: int) -> None:
        windows = self._windows
        while windows and next(iter(windows.values())).ends_ms <= now_ms:
            windows.popitem(last=False)
        if who not in windows:
            if len(windows) >= _MAX_WINDOWS:
                windows.popitem(last=False)
            windows[who] = _Window(now_ms + WINDOW_MS)
        windows[who].used += 1
