"""Ends a child process when its parent dies, even by SIGKILL."""

from __future__ import annotations

import ctypes
import signal
import sys
from collections.abc import Callable
from functools import partial

_PR_SET_PDEATHSIG = 1


def ends_with_parent(number: signal.Signals) -> Callable[[], object] | None:
    """Return a `preexec_fn`. It is one C call, which takes no lock that a thread could hold.

    The parent is the thread that starts the child. Only Linux can do this.
    """
    if sys.platform != "linux":
        return None
    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, ctypes.c_ulong(number))
