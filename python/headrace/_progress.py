"""How far long work is: a bar on a terminal or in a notebook, and elsewhere a line now and then."""

from __future__ import annotations

import datetime
import sys
import time

_WIDTH, _REDRAW_SECONDS, _LINE_SECONDS = 20, 0.1, 10


class ProgressBar:
    """Counts samples on stderr, unless it is not to be shown."""

    def __init__(self, title: str, total: int, is_shown: bool) -> None:
        self._title, self._total, self._is_shown = title, total, is_shown
        self._redraws = is_shown and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        self._done = self._length = 0
        self._start = self._shown = time.monotonic()

    @property
    def samples_per_second(self) -> float:
        return self._done / max(time.monotonic() - self._start, 1e-9)

    def advance(self, samples: int, figures: str) -> None:
        self._done += samples
        pause = _REDRAW_SECONDS if self._redraws else _LINE_SECONDS
        is_first_draw = self._redraws and not self._length
        if not self._is_shown or (time.monotonic() - self._shown < pause and not is_first_draw):
            return
        self._shown = time.monotonic()
        left = round((self._total - self._done) / self.samples_per_second)
        bar = "=" * (_WIDTH * self._done // self._total)
        line = f"{self._title} [{bar:{_WIDTH}}] {figures}, {datetime.timedelta(seconds=left)} left"
        self._write(line, "" if self._redraws else "\n")

    def finish(self, line: str = "") -> None:
        """Puts the line in the bar's place."""
        if self._is_shown and (line or self._redraws):
            self._write(line, "\n" if line else "\r")

    def _write(self, line: str, end: str) -> None:
        text = f"\r{line:{self._length}}" if self._redraws else line
        print(text, end=end, file=sys.stderr, flush=True)
        self._length = len(line)
