"""The flags that do not go together."""

from __future__ import annotations

import argparse
import os

_LOWERED = ("linalg", "tosa", "stablehlo")


def names_many(args: argparse.Namespace) -> bool:
    is_list = str(args.input_file).startswith("@") and not os.path.exists(args.input_file)
    return bool(args.more_inputs) or is_list


def find_conflict(args: argparse.Namespace, is_one_of_many: bool = False) -> str | None:
    """Return why the flags do not go together, if they do not."""
    is_batch, reduces = args.output_dir is not None, args.reduce is not None
    runs = args.validate or reduces or args.benchmark
    to_stdout = not is_batch and args.output_file in (None, "", "-")
    single_only = {
        "-o": args.output_file,
        "--depfile": args.depfile,
        "--save-params-to": args.save_params_to,
        "--inputs": args.inputs and not is_one_of_many,
    }
    batch_only = {"--baseline": args.baseline, "--junit": args.junit, "--shard": args.shard}
    for_runs = {
        "--inputs": args.inputs,
        "--timeout": args.timeout and not (args.lower or args.compile),
        "--seed": args.seed,
        "--rtol": args.rtol is not None,
        "--atol": args.atol is not None,
        "--iree-flag": args.iree_flag and not args.compile,
        "--device": args.device,
    }
    needs_params_file = (
        args.externalize_params
        and args.save_params
        and not (args.inspect or reduces or args.benchmark)
    )
    conflicts = {
        "several models need --output-dir": not (is_batch or args.inspect) and names_many(args),
        "-j and --report need --output-dir": not is_batch and (args.jobs or args.report),
        "-j needs a positive number": args.jobs is not None and args.jobs < 1,
        **{f"{flag} needs --output-dir": v and not is_batch for flag, v in batch_only.items()},
        **{
            f"{flag} cannot go with --output-dir": v and is_batch for flag, v in single_only.items()
        },
        # A model's own flags must also suit a batch that only imports.
        **{
            f"{flag} needs --validate, --benchmark or --reduce": v and not (runs or is_one_of_many)
            for flag, v in for_runs.items()
        },
        "--threads needs --benchmark and a positive number": args.threads is not None
        and not (args.threads and (args.benchmark or is_one_of_many)),
        "--seed draws inputs, so it cannot go with --inputs": args.seed and args.inputs,
        "--compile cannot go with --lower, --emit-bytecode or --inspect": args.compile
        and (args.lower or args.emit_bytecode or args.inspect),
        "--benchmark cannot go with --inspect or --elide-weights": args.benchmark
        and (args.inspect or args.elide_weights),
        "--reduce of one model cannot go with --benchmark, --compile or --save-tensors": reduces
        and not is_batch
        and (args.benchmark or args.compile or args.save_tensors),
        "--json needs --inspect": args.json and not args.inspect,
        "--time-limit needs --reduce": args.time_limit and not (reduces or is_one_of_many),
        "--lower needs --target linalg, tosa or stablehlo": args.lower
        and args.target not in _LOWERED,
        "--reduce cannot go with --inspect or --elide-weights": (
            reduces and (args.inspect or args.elide_weights)
        ),
        "--inspect writes no module, so it cannot go with -o, --depfile, --lower or --validate": (
            args.inspect
            and (
                args.output_file not in (None, "", "-")
                or args.depfile
                or args.validate
                or args.lower
            )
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
