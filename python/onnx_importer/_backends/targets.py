"""The targets: the back ends that a module must suit, and the device that it is tuned for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx_importer._backends.support import Cell, Outcome, Table, load_table
from onnx_importer._support.errors import OnnxImportError, quote
from onnx_importer._support.options import ImportOptions

# Where a workaround's bug was seen. IREE has a copy of torch-mlir's conversion from ONNX.
Releases = Mapping[str, str]
IREE: Releases = {"iree": "3.14"}
IREE_AND_LINALG: Releases = {**IREE, "linalg": "20261001"}
TOSA: Releases = {"tosa": "20261001"}
STABLEHLO: Releases = {"stablehlo": "20261001"}
VULKAN: Releases = {"iree-vulkan": "3.14"}
EVERY_BACKEND: Releases = {**IREE_AND_LINALG, **TOSA, **STABLEHLO}


class Device(NamedTuple):
    """What the optimizations know of a device. `tools/bench --only forms` measures their gain."""

    # A smaller matrix stays in the cache, and a branch costs more than it saves.
    large_matrix_elements: int
    page_floats: int
    cached_floats: int
    # A product, or a Conv of one image, with fewer multiplications takes under a millisecond.
    least_product_work: int
    # The most elements in the windows of one image, and in those of one channel. A Conv that IREE
    # vectorizes gains only while its windows stay in the cache.
    most_columns: int
    most_taps: int
    most_vectorized_taps: int


CPU = Device(
    large_matrix_elements=1 << 16,
    page_floats=1024,
    cached_floats=1 << 20,
    least_product_work=1 << 20,
    most_columns=1 << 24,
    most_taps=1 << 20,
    most_vectorized_taps=1 << 16,
)

# The warnings' codes for the common reasons why a cell fails in a dialect.
_DIALECT_CODES = {
    r"tosa \S+ \S+ \S*double": "tosa-doubles",
    r"tosa \S+ \S+ \S*uint(16|32|64) ": "tosa-wide-unsigned",
    r"tosa (\w+Pool|Conv|ConvTranspose) .* dynamic": "tosa-dynamic-image",
    r"\w+ Loop ": "dialect-loop",
    r"\w+ (NonZero|Scatter\w+) ": "dialect-scatter",
    r"\w+ (OneHot|Pad|Trilu) .* run-time": "dialect-run-time-number",
    r".* run-time": "dialect-run-time-operand",
}


@dataclass(frozen=True)
class Target:
    name: str | None
    backends: tuple[str, ...]
    device: Device | None = None
    # For iree-compile, which otherwise gets this CPU's.
    gpu_flags: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def can_assert(self) -> bool:
        return self.name not in ("tosa", "stablehlo")

    @property
    def least_result_bits(self) -> int:
        """Vulkan cannot return bytes of a computed size."""
        return 16 if self.name == "iree-vulkan" else 0

    @property
    def includes_iree(self) -> bool:
        return "iree" in self.backends

    def worst(self, cell: Cell) -> tuple[Outcome, Table]:
        """Return the cell's outcome in the back end where it does worst."""
        found = ((table.outcome(cell), table) for table in map(load_table, self.backends))
        return max(found, key=lambda pair: pair[0])

    def code_for(self, cell: Cell) -> str | None:
        known = () if self.can_assert else _DIALECT_CODES.items()
        return next((code for text, code in known if re.match(text, f"{self.name} {cell}")), None)


_GPU_FLAGS = {
    "cuda": "--iree-cuda-target=sm_80",
    "hip": "--iree-rocm-target=gfx942",
    # Otherwise a second call reads the sizes that were computed on the device from stale buffers.
    "vulkan": "--iree-hal-memoization=false",
}
TARGETS: dict[str | None, Target] = {
    None: Target(None, ("iree", "linalg"), CPU),
    "iree": Target("iree", ("iree",), CPU),
    **{name: Target(name, (name,)) for name in ("linalg", "tosa", "stablehlo")},
    **{
        f"iree-{gpu}": Target(
            f"iree-{gpu}",
            ("iree", f"iree-{gpu}"),
            gpu_flags=(f"--iree-hal-target-device={gpu}", flag),
        )
        for gpu, flag in _GPU_FLAGS.items()
    },
}


def target_for_driver(uri: str) -> str | None:
    gpu = uri.partition(":")[0]
    return f"iree-{gpu}" if gpu in _GPU_FLAGS else None


def find_target(options: ImportOptions) -> Target:
    if options.target not in TARGETS:
        raise OnnxImportError(
            f"there is no target {quote(str(options.target))}\n"
            f"Choose one of {', '.join(filter(None, TARGETS))}.",
            code="bad-option",
        )
    target = TARGETS[options.target]
    if options.externalize_params and not target.includes_iree:
        raise OnnxImportError(
            f"--externalize-params makes IREE's parameters, which --target {target.name} lacks\n"
            "Leave one of the two out.",
            code="bad-option",
        )
    return target
