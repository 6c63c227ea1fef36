"""The time in each kernel, from IREE's own profiler, and the nodes that each was made of."""

from __future__ import annotations

import json
import re
import signal
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from onnx_importer._backends.toolchains import iree
from onnx_importer._backends.toolchains.process import unescaped
from onnx_importer._check.validate.runner import Compiled
from onnx_importer._ir.proto.graphs import node_name, operator_name, walk_nodes
from onnx_importer._ir.tensors.arrays import Array, from_array
from onnx_importer._support.errors import OnnxImportError, one_line
from onnx_importer._support.orphans import ends_with_parent
from onnx_importer._support.results import DispatchTime

_STRING = r'"((?:[^"\\]|\\.)*)"'


def source_flags(directory: Path) -> list[str]:
    """Have the compiler write each kernel's source, with its locations."""
    return [f"--iree-hal-dump-executable-sources-to={directory}", "--mlir-print-debuginfo"]


def profile(
    compiled: Compiled, inputs: Sequence[Array], flags: Sequence[str], sources: Path, timeout: float
) -> tuple[DispatchTime, ...]:
    """`flags` choose the device. The kernels that only run as the module loads do not count."""
    run = [f"--module={compiled.binary}", *flags, "--output_max_element_count=0"]
    run += (f"--parameters={scope}={path}" for scope, path in compiled.scopes.items())
    for index, array in enumerate(inputs):
        (path := sources / f"input{index}.bin").write_bytes((tensor := from_array(array)).raw_data)
        run.append(f"--input={iree.tensor_type(tensor.data_type, array.shape)}=@{path}")
    mode = "host-execution" if "=local" in flags[0] else "dispatch-events"
    record = sources / "run.ireeprof"
    run += [
        f"--device_profiling_mode={mode},executable-metadata",
        f"--device_profiling_output={record}",
    ]
    _call_tool("iree-run-module", run, timeout)
    rows = _call_tool("iree-profile", ["executable", "--format=jsonl", str(record)], timeout)
    times, calls = Counter[str](), Counter[str]()
    for row in map(json.loads, rows.splitlines()):
        if row["type"].endswith("dispatch_group") and row.get("total_ns"):
            times[row["key"]] += row["total_ns"]
            calls[row["key"]] += row["dispatches"]
    nodes = walk_nodes(compiled.imported.model.file.graph.node)
    operators = {node_name(node): operator_name(node) for node in nodes}
    made_of = _nodes_by_kernel(sources, operators)
    return tuple(
        DispatchTime(
            name,
            made_of.get(name, ()),
            tuple(dict.fromkeys(operators[node] for node in made_of.get(name, ()))),
            calls[name],
            time / times.total(),
        )
        for name, time in times.most_common()
    )


def _nodes_by_kernel(sources: Path, known: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    """A constant may have the location of any node, so only those of computations count."""
    found = {}
    for path in sources.glob("*.mlir"):
        text = path.read_text(errors="replace")
        lines = re.findall(
            r"^ *(?:\} |%\S+ = (?:iree_)?linalg\S*(?<!fill) ).*?(loc\(.*)", text, re.M
        )
        # The last is the kernel's own, that of its root.
        located = re.findall(_STRING, " ".join([*lines[-1:], *lines]))
        names = tuple(name for name in dict.fromkeys(map(unescaped, located)) if name in known)
        for quoted, bare in re.findall(rf"executable\.export \w+ @(?:{_STRING}|([^\s(]+))", text):
            found[bare or unescaped(quoted)] = names
    return found


def _call_tool(name: str, arguments: Sequence[str], timeout: float) -> str:
    from iree import _runtime_libs

    try:
        done = subprocess.run(
            [Path(_runtime_libs.__path__[0], name), *arguments],
            capture_output=True,
            errors="replace",
            timeout=timeout,
            preexec_fn=ends_with_parent(signal.SIGKILL),
        )
    except subprocess.TimeoutExpired:
        raise OnnxImportError("it took too long (see --timeout)") from None
    if done.returncode:
        raise OnnxImportError(one_line(done.stderr or f"exit status {done.returncode}"))
    return done.stdout
