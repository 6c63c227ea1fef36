"""Parses the values of flags."""

from __future__ import annotations

import argparse
import math
import os
import re
from pathlib import Path


def _split(text: str, form: str, pattern: str) -> tuple[str, str]:
    found = re.fullmatch(pattern, text, re.DOTALL)
    if found is None:
        raise argparse.ArgumentTypeError(f"expected {form}, not {text!r}")
    return found[1], found[2]


def dim(text: str) -> tuple[str, int]:
    name, size = _split(text, "NAME=SIZE", r"(.+)=([0-9]+)")
    return name, int(size)


def shape(text: str) -> tuple[str, tuple[int | None, ...]]:
    name, sizes = _split(
        text, "NAME=1x3x224x224", r"(.+)=((?:(?:[0-9]+|\?)(?:[xX,](?:[0-9]+|\?))*)?)"
    )
    return name, tuple(None if s == "?" else int(s) for s in re.findall(r"[0-9]+|\?", sizes))


def seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]+", text) or not 0 < float(text) < 1e6:
        raise argparse.ArgumentTypeError(f"expected seconds, from 0 to a million, not {text!r}")
    return float(text)


def named_file(text: str) -> tuple[str, Path]:
    """Either side may have an "=", so the first split that names a file wins."""
    first = _split(text, "NAME=FILE.npy", r"(.+?)=(.+)")
    splits = ((text[:at], text[at + 1 :]) for at in range(1, len(text)) if text[at] == "=")
    name, path = next((pair for pair in splits if os.path.exists(pair[1])), first)
    return name, Path(path)


def tolerance(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number from 0 on, not {text!r}")
    return float(text)


def natural(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def shard(text: str) -> tuple[int, int]:
    index, count = map(int, _split(text, "I/N, such as 1/4", r"([0-9]{1,9})/([0-9]{1,9})"))
    if not 1 <= index <= count:
        raise argparse.ArgumentTypeError(f"in {text!r}, I must be from 1 to N")
    return index, count
