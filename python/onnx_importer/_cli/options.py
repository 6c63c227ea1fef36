"""Turns flags into the objects of options."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from onnx_importer._cli.terminal import say
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._support.checks import Checks
from onnx_importer._support.errors import OnnxImportError, os_errors, quote
from onnx_importer._support.options import ImportOptions


def options_from(args: argparse.Namespace) -> ImportOptions:
    return ImportOptions(
        data_dir=args.data_dir,
        follow_symlinks=args.follow_symlinks,
        verify_checksums=args.verify_checksums,
        temp_dir=args.temp_dir,
        keep_temps=args.keep_temps,
        check=not args.no_check,
        verify=not args.no_verify,
        strict=args.strict,
        data_prop=args.data_prop,
        dims=dict(args.dim),
        distinct_dims=tuple(args.distinct_dim),
        input_shapes=dict(args.input_shape),
        frozen_inputs={name: _read_array(path) for name, path in args.freeze_input},
        from_values=tuple(args.from_values),
        to_values=tuple(args.to_values),
        target=args.target,
        opset_version=args.opset_version or None,
        clear_domain=args.clear_domain,
        legalize=not args.no_legalize,
        optimize=not args.no_optimize,
        disabled_rules=tuple(args.disable_rule),
        kept_operators=tuple(args.keep_op),
        rules=tuple(args.rules),
        expand_all_functions=args.disable_function_expansion_allowlist,
        externalize_params=args.externalize_params,
        num_elements_threshold=args.num_elements_threshold,
        params_scope=args.params_scope,
        externalize_inputs_threshold=args.externalize_inputs_threshold,
        elide_weights=args.elide_weights,
    )


def checks_from(args: argparse.Namespace) -> Checks:
    return Checks(
        input_paths(args), args.rtol, args.atol, args.timeout, args.iree_flag, args.device,
        progress_from(args), args.seed, args.save_tensors,
    )  # fmt: skip


def progress_from(args: argparse.Namespace) -> Callable[[str], None] | None:
    prefix = "" if args.output_dir is None else f"{quote(args.input_file)}: "
    return None if args.quiet else lambda line: say(prefix + line)


def input_paths(args: argparse.Namespace) -> list[Path]:
    given = [Path(path) for path in (args.inputs, *args.more_input_sets) if path is not None]
    return given or (_test_data(args.input_file) if args.test_data else [])


def _test_data(model: Path) -> list[Path]:
    """Return NAME.npz, NAME.2.npz and so on, or else the test_data_set_N folders, by number."""
    with os_errors(f"search {quote(model.parent)}"):
        names = os.listdir(model.parent)
    for pattern in (rf"{re.escape(model.stem)}(?:\.([0-9]+))?\.npz", r"test_data_set_([0-9]+)"):
        found = [match for name in names if (match := re.fullmatch(pattern, name))]
        # NAME.2.npz is not ours if there is a NAME.2.onnx.
        found = [
            m for m in found if not m[1] or m[0].removesuffix(".npz") + model.suffix not in names
        ]
        if found:
            return [model.parent / m[0] for m in sorted(found, key=lambda m: int(m[1] or 0))]
    return []


def _read_array(path: Path) -> Array:
    with os_errors(f"read {quote(path)}"):
        try:
            return np.lib.format.open_memmap(path, "r")
        except (ValueError, EOFError) as error:
            raise OnnxImportError(
                f"{quote(path)} is not a .npy file of numbers\nWrite it with numpy.save.",
                code="bad-option",
            ) from error
