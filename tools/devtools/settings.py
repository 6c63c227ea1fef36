"""The ways in which users import and compile: for which device, and with which flags."""

from __future__ import annotations

from functools import cache, partial
from typing import NamedTuple

from devtools.isolation import run_isolated
from onnx_importer._backends.targets import TARGETS
from onnx_importer._backends.toolchains import iree
from onnx_importer._backends.tuning import DATA_TILING


class Setting(NamedTuple):
    target: str | None = None  # the importer's
    further: tuple[str, ...] = ()  # for iree-compile

    @property
    def flags(self) -> list[str]:
        return iree.compile_flags(self.further, TARGETS[self.target])

    @property
    def device(self) -> str:
        return iree.driver_for(self.flags)

    @property
    def runs(self) -> bool:
        """Whether its device is here. Otherwise a module is only compiled."""
        return self.device.startswith("local") or _has_device(self.device)


@cache
def _has_device(uri: str) -> bool:
    """A child asks, since a process that has opened a GPU cannot fork."""
    return dict(run_isolated({uri: partial(iree.has_device, uri)}, 1, 60))[uri] is True


DEFAULT = Setting()
SETTINGS = {
    "default": DEFAULT,
    "tiled": Setting(None, (DATA_TILING,)),
    **{level: Setting(None, (f"--iree-opt-level={level}",)) for level in ("O2", "O3")},
    **{gpu: Setting(None, TARGETS[f"iree-{gpu}"].gpu_flags) for gpu in ("cuda", "hip")},
    **{name: Setting(name) for name in ("iree-cuda", "iree-hip", "iree-vulkan")},
}
