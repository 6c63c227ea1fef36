"""The benchmark's tables, in Markdown, and its chart."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from devtools.bench.measure import Measurement

Row = tuple[str, str, Measurement]  # the work, the tool and the result


class Target(NamedTuple):
    label: str
    value: float | None  # None if a run failed
    must: float
    aim: float
    unit: str

    def holds(self, bound: float) -> bool:
        if self.value is None:
            return False
        return self.value >= bound if "fast" in self.unit else self.value <= bound


def print_table(rows: Sequence[Row]) -> None:
    print("\n| Work | Tool | Wall s | User s | System s | Resident MB | Private MB |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for work, tool, result in rows:
        seconds = f"{result.wall:.2f} | {result.user:.2f} | {result.cpu - result.user:.2f}"
        times = f"{result.failure} | | " if result.failure else seconds
        memory = f"{result.resident / 1e6:.0f} | {result.private / 1e6:.0f}"
        print(f"| {work} | {tool} | {times} | {memory} |")


def print_rows(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    rule = ["---", *["--:"] * (len(header) - 1)]
    print("".join(f"\n| {' | '.join(row)} |" for row in (header, rule, *rows)))


def print_targets(targets: Sequence[Target]) -> None:
    print("\n| Target | Measured | Must | Aim | Reached |\n|---|--:|--:|--:|---|")
    for target in targets:
        value = "a run failed" if target.value is None else f"{target.value:.3g}{target.unit}"
        reached = (
            "aim" if target.holds(target.aim) else "must" if target.holds(target.must) else "NO"
        )
        print(f"| {target.label} | {value} | {target.must:g} | {target.aim:g} | {reached} |")


def draw_chart(rows: Sequence[Row], path: Path) -> None:
    """Draw the wall time of each piece of work that all three importers did."""
    import matplotlib
    from matplotlib.figure import Figure

    colours = {"ours": "#1f6fb4", "torch-mlir": "#e08a2e", "IREE": "#8c8c8c"}
    results = {(work, tool): result for work, tool, result in rows}
    works = [w for w, tool in results if tool == "ours" and all((w, t) in results for t in colours)]
    figure = Figure(figsize=(8, 1 + 0.65 * len(works)), layout="constrained")
    axes = figure.subplots()
    for slot, (tool, colour) in enumerate(colours.items()):
        measured = [results[work, tool] for work in works]
        bars = axes.barh(
            [index + 0.27 * (slot - 1) for index in range(len(works))],
            [0 if result.failure else result.wall for result in measured],
            height=0.25,
            color=colour,
            label="onnx-importer" if tool == "ours" else f"{tool}'s importer",
        )
        labels = [result.failure or f"{result.wall:.1f} s" for result in measured]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.set_yticks(range(len(works)), works)
    axes.invert_yaxis()
    axes.set_xlabel("Wall time in seconds (shorter is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
