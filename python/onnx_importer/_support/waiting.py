"""Says that a long step is still going on."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PERIOD_SECONDS = 30.0


@contextmanager
def heartbeat(activity: str, limit: float, say: Callable[[str], None] | None) -> Iterator[None]:
    if say is None:
        yield
        return
    start, has_ended = time.monotonic(), threading.Event()

    def beat() -> None:
        while not has_ended.wait(_PERIOD_SECONDS):
            say(
                f"still {activity} after {time.monotonic() - start:.0f} s; "
                f"it is stopped at {limit:.0f} s, which --timeout changes"
            )

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()
