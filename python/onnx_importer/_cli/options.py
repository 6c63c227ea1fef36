"""Turns flags into the options object."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

from onnx_importer._reporting.errors import OnnxImportError, os_errors, quote
from onnx_importer._settings.options import ImportOptions
from onnx_importer._tensors.arrays import Array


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
        input_shapes=dict(args.input_shape),
        frozen_inputs={name: _read_array(path) for name, path in args.freeze_input},
        target=getattr(args, "target", None),  # a caller may have built the namespace by hand
        opset_version=args.opset_version or None,
        clear_domain=args.clear_domain,
        legalize=not args.no_legalize,
        expand_all_functions=args.disable_function_expansion_allowlist,
        externalize_params=args.externalize_params,
        num_elements_threshold=args.num_elements_threshold,
        params_scope=args.params_scope,
        externalize_inputs_threshold=args.externalize_inputs_threshold,
        elide_weights=args.elide_weights,
    )


def _read_array(path: Path) -> Array:
    with os_errors(f"read {quote(path)}"):
        try:
            return np.lib.format.open_memmap(path, "r")
        except (ValueError, EOFError) as error:
            raise OnnxImportError(
                f"{quote(path)} is not a .npy file of numbers\nWrite it with numpy.save.",
                code="bad-option",
            ) from error
