"""The flags. Parsing them imports nothing heavy."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from onnx_importer._cli import values
from onnx_importer._cli.conflicts import find_conflict, names_many
from onnx_importer._cli.terminal import tell
from onnx_importer._support.errors import OnnxImportError
from onnx_importer._support.options import GPU_TARGET_NAMES, TARGET_NAMES, ImportOptions

_EXAMPLES = """\
examples:
  onnx-importer model.onnx -o model.mlir
  onnx-importer model.onnx --data-dir weights -o model.mlirbc
  onnx-importer model.onnx --dim batch=1 --validate -o model.mlir
  onnx-importer model.onnx --externalize-params -o model.mlir
  onnx-importer model.onnx -o model.vmfb
  onnx-importer model.onnx --benchmark --inputs sample.npz
  onnx-importer model.onnx --reduce least.onnx
  onnx-importer model.onnx --inspect
  onnx-importer models/ --output-dir mlir/ -j 8 --report report.json
  onnx-importer models/ --output-dir mlir/ --test-data --baseline report.json
"""
_SWITCH = argparse.BooleanOptionalAction
_TARGETS = (*TARGET_NAMES, *GPU_TARGET_NAMES)
_DEFAULTS = ImportOptions()
_FILES = ("input_file", "more_inputs", "output_file", "inputs", "more_input_sets", "temp_dir")


def parse_arguments(argv: Sequence[str | os.PathLike[str]] | None = None) -> argparse.Namespace:
    """Parse a command line, by default the process's own. A usage error exits with status 2."""
    parser = _parser(argparse.ArgumentParser)
    words = sys.argv[1:] if argv is None else [os.fspath(item) for item in argv]
    args = _settled(parser.parse_intermixed_args(_normalized(words)))
    if (problem := find_conflict(args)) is not None:
        parser.error(problem)
    return args


def parse_further(words: Sequence[str], args: argparse.Namespace) -> None:
    """Add flags to those that are parsed already. Raises ValueError."""
    model = args.input_file
    _settled(_parser(_Raising).parse_args(["model", *_normalized(words)], args))
    args.input_file = model


def changed_flags(args: argparse.Namespace, usual: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that differ, by name, without those that only name the files."""
    return {
        name.replace("_", "-"): value
        for name, value in vars(args).items()
        if name not in _FILES and value != getattr(usual, name, None)
    }


def with_defaults(args: argparse.Namespace) -> argparse.Namespace:
    """A caller may have built the namespace by hand, before some of the flags existed."""
    defaults = _parser(argparse.ArgumentParser).parse_args(["model"])
    return _settled(argparse.Namespace(**vars(defaults) | vars(args)))


def _normalized(words: Sequence[str]) -> list[str]:
    result: list[str] = []
    for word in words:
        if result[-1:] == ["--iree-flag"]:  # whose value argparse would take for a flag of ours
            result[-1] += f"={word}"
        else:
            result.append(word)
    return result


def _settled(args: argparse.Namespace) -> argparse.Namespace:
    if args.output is not None:
        # For many models, --output is what it always was: short for --output-dir.
        is_batch = names_many(args) or os.path.isdir(args.input_file) or args.jobs or args.report
        if is_batch or os.path.isdir(args.output) or args.output.endswith(os.sep):
            args.output_dir = Path(args.output)
        else:
            args.output_file = args.output
        args.output = None
    args.compile = args.compile or str(args.output_file).lower().endswith(".vmfb")
    wants_run = args.test_data or args.save_tensors is not None
    args.validate = args.validate or (wants_run and args.reduce is None and not args.benchmark)
    return args


class _Raising(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise ValueError("--help and --version cannot go there")


def _parser(kind: type[argparse.ArgumentParser]) -> argparse.ArgumentParser:
    parser = kind(
        prog="onnx-importer",
        usage="%(prog)s MODEL [-o FILE] [options]\n"
        "       %(prog)s MODEL... --output-dir DIR [options]",
        description="Import an ONNX model of any size into MLIR's torch dialect.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "input_file",
        metavar="MODEL",
        type=Path,
        help="binary ONNX, or text named .onnxtxt, .textproto or .json",
    )
    parser.add_argument("more_inputs", nargs="*", type=Path, default=[], help=argparse.SUPPRESS)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the versions in use")
    for add_group in _GROUPS:
        add_group(parser)
    parser.set_defaults(more_input_sets=[])
    return parser


def _output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("-o", dest="output_file", metavar="FILE", help="the module (default or -: stdout)")
    add("--output", metavar="FILE", help="the same as -o")
    add(
        "--lower",
        action="store_true",
        help="write the dialect of --target linalg, tosa or stablehlo",
    )
    add("--emit-bytecode", action="store_true", help="write bytecode (implied by .mlirbc)")
    add("--mlir-print-debuginfo", action="store_true", help="print node names as locations")
    add("--elide-weights", action="store_true", help="leave large weights out, for reading")
    add("--depfile", metavar="FILE", type=Path, help="list the files read, in Make syntax")
    add("--inspect", action="store_true", help="describe the model instead of importing it")
    add("--json", action="store_true", help="with --inspect, print JSON")
    add("-v", "--verbose", action="store_true", help="show stages, times, repairs and rewrites")
    add("-q", "--quiet", action="store_true", help="show only errors")


def _files(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("external data and temporary files").add_argument
    add("--data-dir", metavar="DIR", type=Path, help="where the data is (default: by the model)")
    add("--follow-symlinks", action="store_true", help="follow links that lead elsewhere")
    add("--verify-checksums", action="store_true", help="check the data files' SHA-1")
    add("--temp-dir", metavar="DIR", type=Path, help="for temporary files (default: the system's)")
    add("--keep-temps", action="store_true", help="keep them, and print where")


def _shapes(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("shapes and parts").add_argument
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--dim", metavar="NAME=SIZE", type=values.dim, help="fix a named dynamic size", **repeated)
    add("--distinct-dim", metavar="NAME", help="sizes of this name may differ", **repeated)
    add(
        "--input-shape",
        metavar="NAME=?x3x8",
        type=values.shape,
        help="fix an input's shape",
        **repeated,
    )
    add(
        "--freeze-input",
        metavar="NAME=FILE.npy",
        type=values.named_file,
        help="make an input a constant",
        **repeated,
    )
    add("--from", dest="from_values", metavar="NAME", help="make a value an input", **repeated)
    add("--to", dest="to_values", metavar="NAME", help="end the model at this value", **repeated)
    add("--data-prop", action=_SWITCH, default=True, help="infer through shape arithmetic (on)")


def _operators(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("operators").add_argument
    add(
        "--target",
        choices=_TARGETS,
        metavar="NAME",
        help=f"{', '.join(_TARGETS)} (default: the first two)",
    )
    add("--no-check", action="store_true", help="skip onnx's checker")
    add("--no-verify", action="store_true", help="accepted, and not needed")
    add("--strict", action="store_true", help="make warnings errors")
    add("--no-legalize", action="store_true", help="emit one operator per node, as written")
    add("--no-optimize", action="store_true", help="rewrite nothing for speed alone")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--disable-rule", metavar="ID", help="turn off a rule; -v shows the ids", **repeated)
    add("--keep-op", metavar="OPERATOR", help="never rewrite this operator", **repeated)
    add("--rules", metavar="FILE.py", help="add the rules in a file or a module", **repeated)
    add("--opset-version", metavar="N", type=int, help="convert to exactly this opset")
    add("--clear-domain", action=_SWITCH, default=False, help="put all nodes in the default domain")
    add(
        "--disable-function-expansion-allowlist",
        action="store_true",
        help="expand every operator that ONNX defines as a function",
    )


def _parameters(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("weights as IREE parameters").add_argument
    add("--externalize-params", action=_SWITCH, default=False, help="keep weights out of the IR")
    add(
        "--num-elements-threshold",
        metavar="N",
        type=int,
        default=_DEFAULTS.num_elements_threshold,
        help="smaller tensors stay inline (default: %(default)s)",
    )
    add(
        "--params-scope",
        metavar="NAME",
        default=_DEFAULTS.params_scope,
        help="the parameters' scope (default: %(default)s)",
    )
    add("--save-params", action=_SWITCH, default=True, help="write the parameter file (on)")
    add(
        "--save-params-to",
        metavar="FILE",
        type=Path,
        help="an .irpa or .safetensors file (default: OUTPUT_params.irpa)",
    )
    add(
        "--externalize-inputs-threshold",
        metavar="N",
        type=int,
        help="make the inputs from index N on parameters too",
    )
    add("--large-model", action=_SWITCH, default=False, help="accepted, and not needed")
    add("--param-gb-threshold", metavar="GB", type=float, help="accepted, and not needed")


def _compiling(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("compiling with IREE").add_argument
    add("--compile", action="store_true", help="write a binary (implied by .vmfb)")
    add("--iree-flag", metavar="FLAG", action="append", default=[], help="one for iree-compile")
    add(
        "--timeout",
        metavar="SECONDS",
        type=values.seconds,
        help="for each compile and run (default: from 120 on, by the model's size)",
    )


def _checks(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("running: to validate, time or reduce").add_argument
    add("--validate", action="store_true", help="compare IREE's numbers with ONNX Runtime's")
    add(
        "--inputs",
        metavar="PATH",
        type=Path,
        action=_InputSets,
        help="a .npz file or a folder of .pb files; repeatable (default: seeded ones)",
    )
    add("--test-data", action="store_true", help="validate on the inputs beside each model")
    add("--seed", metavar="N", type=values.natural, default=0, help="draw other seeded inputs")
    add("--save-tensors", metavar="DIR", type=Path, help="write the inputs and all outputs")
    add("--rtol", metavar="X", type=values.tolerance, help="the relative tolerance")
    add("--atol", metavar="X", type=values.tolerance, help="the absolute tolerance")
    add("--device", metavar="URI", help="IREE's device to run on (default: by the target)")
    add("--benchmark", action="store_true", help="validate, then time both, and list the kernels")
    add("--threads", metavar="N", type=values.natural, help="for --benchmark (default: 1)")
    add("--reduce", metavar="FILE", type=Path, help="write the smallest model that fails alike")
    add(
        "--time-limit",
        metavar="SECONDS",
        type=values.seconds,
        help="end --reduce with the best so far",
    )


def _batch(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("many models", "MODEL may be a directory or an @FILE list.")
    add = group.add_argument
    add("--output-dir", metavar="DIR", type=Path, help="mirror the models' paths under DIR")
    add("-j", "--jobs", metavar="N", type=int, help="worker processes (default: 1)")
    add("--report", metavar="FILE.json", type=Path, help="write each model's result")
    add("--junit", metavar="FILE.xml", type=Path, help="write a test case for each model")
    add(
        "--baseline",
        metavar="REPORT",
        type=Path,
        action="append",
        default=[],
        help="fail only if a model is worse than in this report",
    )
    add("--shard", metavar="I/N", type=values.shard, help="take the Ith of N parts, from 1")


_GROUPS = (_output, _files, _shapes, _operators, _parameters, _compiling, _checks, _batch)


class _InputSets(argparse.Action):
    """`inputs` stays one path, as programs that read the namespace expect."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if namespace.inputs is None:
            namespace.inputs = values
        else:
            namespace.more_input_sets = [*namespace.more_input_sets, values]


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from onnx_importer._cli.version import describe_versions

        try:
            tell(describe_versions())
        except OnnxImportError as error:
            parser.exit(1, f"error: {error}\n")
        parser.exit()
