"""The flags. Parsing them imports nothing heavy."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnx_importer._cli.terminal import tell
from onnx_importer._reporting.errors import OnnxImportError
from onnx_importer._settings.options import TARGET_NAMES, ImportOptions

_EXAMPLES = """\
examples:
  onnx-importer model.onnx -o model.mlir
  onnx-importer model.onnx --data-dir weights -o model.mlirbc
  onnx-importer model.onnx --dim batch=1 --validate -o model.mlir
  onnx-importer model.onnx --externalize-params -o model.mlir
  onnx-importer model.onnx --reduce least.onnx
  onnx-importer model.onnx --inspect
  onnx-importer models/ --output-dir mlir/ -j 8 --report report.json
"""
_SWITCH = argparse.BooleanOptionalAction
_DEFAULTS = ImportOptions()


def parse_arguments(argv: Sequence[str | os.PathLike[str]] | None = None) -> argparse.Namespace:
    """Parse a command line, by default the process's own. A usage error exits with status 2."""
    parser = argparse.ArgumentParser(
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
    for add_group in (_output, _files, _shapes, _operators, _parameters, _checks, _batch):
        add_group(parser)
    args = parser.parse_intermixed_args(
        None if argv is None else [os.fspath(item) for item in argv]
    )
    if (problem := find_conflict(args)) is not None:
        parser.error(problem)
    return args


def _output(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output").add_argument
    add("-o", dest="output_file", metavar="FILE", help="the module (default or -: stdout)")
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
    # Before --target, this was a unique abbreviation.
    add("--t", dest="temp_dir", type=Path, help=argparse.SUPPRESS)
    add("--keep-temps", action="store_true", help="keep them, and print where")


def _shapes(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("shapes").add_argument
    repeated: dict[str, Any] = {"action": "append", "default": []}
    add("--dim", metavar="NAME=SIZE", type=_dim, help="fix a named dynamic size", **repeated)
    add("--input-shape", metavar="NAME=1x3x8", type=_shape, help="fix an input's shape", **repeated)
    add(
        "--freeze-input",
        metavar="NAME=FILE.npy",
        type=_named_file,
        help="make an input a constant",
        **repeated,
    )
    add("--data-prop", action=_SWITCH, default=True, help="infer through shape arithmetic (on)")


def _operators(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("operators").add_argument
    add("--target", choices=TARGET_NAMES, help="one back end (default: IREE and torch-mlir)")
    add("--no-legalize", action="store_true", help="emit one operator per node, as written")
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


def _checks(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("checks").add_argument
    add("--no-check", action="store_true", help="skip onnx's checker")
    add("--no-verify", action="store_true", help="accepted, and not needed")
    add("--strict", action="store_true", help="make warnings errors")
    add("--validate", action="store_true", help="compare IREE's numbers with ONNX Runtime's")
    add("--inputs", metavar="FILE.npz", type=Path, help="to run it on (default: seeded ones)")
    add("--reduce", metavar="FILE", type=Path, help="write the smallest model that fails alike")
    add("--timeout", metavar="SECONDS", type=_seconds, help="a longer compile or run has hung")
    add("--time-limit", metavar="SECONDS", type=_seconds, help="end --reduce with the best so far")


def _batch(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("many models", "MODEL may be a directory or an @FILE list.")
    add = group.add_argument
    add("--output-dir", metavar="DIR", type=Path, help="mirror the models' paths under DIR")
    add("-j", "--jobs", metavar="N", type=int, help="worker processes (default: 1)")
    add("--report", metavar="FILE.json", type=Path, help="write each model's result")
    # Before --reduce, these were unique abbreviations.
    add("--r", "--re", dest="report", type=Path, help=argparse.SUPPRESS)


def find_conflict(args: argparse.Namespace) -> str | None:
    """Return why the flags do not go together, if they do not."""
    is_batch = args.output_dir is not None
    reduces = getattr(args, "reduce", None) is not None
    runs = args.validate or reduces
    to_stdout = not is_batch and args.output_file in (None, "", "-")
    single_only = {
        "-o": args.output_file,
        "--inspect": args.inspect,
        "--depfile": args.depfile,
        "--save-params-to": args.save_params_to,
        "--inputs": args.inputs,
        "--reduce": reduces,
    }
    is_list = str(args.input_file).startswith("@") and not args.input_file.exists()
    needs_params_file = (
        args.externalize_params and args.save_params and not (args.inspect or reduces)
    )
    conflicts = {
        "several models need --output-dir": not is_batch and (args.more_inputs or is_list),
        "-j and --report need --output-dir": not is_batch and (args.jobs or args.report),
        "-j needs a positive number": args.jobs is not None and args.jobs < 1,
        **{
            f"{flag} cannot go with --output-dir": is_batch and v for flag, v in single_only.items()
        },
        "--json needs --inspect": args.json and not args.inspect,
        "--inputs needs --validate or --reduce": args.inputs and not runs,
        "--timeout needs --validate or --reduce": getattr(args, "timeout", None) and not runs,
        "--time-limit needs --reduce": getattr(args, "time_limit", None) and not reduces,
        "--reduce cannot go with --inspect or --elide-weights": (
            reduces and (args.inspect or args.elide_weights)
        ),
        "--inspect writes no module, so it cannot go with -o, --depfile or --validate": (
            args.inspect and (not to_stdout or args.depfile or args.validate)
        ),
        "--depfile needs -o": args.depfile and to_stdout,
        "--elide-weights cannot go with --validate or --externalize-params": (
            args.elide_weights and (args.validate or args.externalize_params)
        ),
        "--externalize-params needs -o, --save-params-to or --no-save-params": (
            needs_params_file and to_stdout and args.save_params_to is None
        ),
    }
    return next((problem for problem, applies in conflicts.items() if applies), None)


def _split(text: str, form: str, pattern: str) -> tuple[str, str]:
    found = re.fullmatch(pattern, text, re.DOTALL)
    if found is None:
        raise argparse.ArgumentTypeError(f"expected {form}, not {text!r}")
    return found[1], found[2]


def _dim(text: str) -> tuple[str, int]:
    name, size = _split(text, "NAME=SIZE", r"(.+)=([0-9]+)")
    return name, int(size)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, sizes = _split(text, "NAME=1x3x224x224", r"(.+)=((?:[0-9]+(?:[xX,][0-9]+)*)?)")
    return name, tuple(map(int, re.findall(r"[0-9]+", sizes)))


def _seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]+", text) or not 0 < float(text) < 1e6:
        raise argparse.ArgumentTypeError(f"expected seconds, from 0 to a million, not {text!r}")
    return float(text)


def _named_file(text: str) -> tuple[str, Path]:
    """Either side may have an "=", so the first split that names a file wins."""
    first = _split(text, "NAME=FILE.npy", r"(.+?)=(.+)")
    splits = ((text[:at], text[at + 1 :]) for at in range(1, len(text)) if text[at] == "=")
    name, path = next((pair for pair in splits if os.path.exists(pair[1])), first)
    return name, Path(path)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from onnx_importer._cli.version import describe_versions

        try:
            tell(describe_versions())
        except OnnxImportError as error:
            parser.exit(1, f"error: {error}\n")
        parser.exit()
