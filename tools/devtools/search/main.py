"""Generates valid models, and compares IREE's numbers for their imports with ONNX Runtime's."""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import re
import resource
import signal
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from devtools.isolation import Failure, run_isolated
from devtools.search import packs
from devtools.search.forms import Form, describe, draw_recipe, make_form, make_graph
from devtools.search.packs import WRONG, Verdict
from devtools.search.recipes import RECIPES
from devtools.search.recipes.speed import SPEED_RECIPES
from devtools.settings import SETTINGS, Setting
from onnx_importer import ImportOptions, reduce_model
from onnx_importer._support.errors import shorten

_PACK_SIZE, _PACK_TEXT = 20, 100_000  # modules, and characters
_REDUCING_SECONDS = 300
_SECONDS = 3600
_MEMORY_BYTES = 3 << 30  # for each process


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0)
    add("--forms", metavar="N", type=int, default=0, help="draw so many single operators")
    add("--graphs", metavar="N", type=int, default=0, help="grow so many whole graphs")
    add("--large", action="store_true", help="draw forms that are large enough to be optimized")
    add("--zoo", metavar="DIR", type=Path, help="start some graphs as excerpts of these models")
    add("--setting", choices=SETTINGS, default="default", help="the device, or IREE's flags")
    add("--disable-rule", metavar="ID", action="append", default=[], help="to try the search")
    add("--only", metavar="REGEX", default="", help="draw only these operators and programs")
    add("--cache", metavar="DIR", type=Path, help="reuse the verdicts for unchanged modules")
    add("--save", metavar="DIR", type=Path, help="write each failing model, with its inputs")
    add("--reduce", action="store_true", help="with --save, reduce each, and group by that")
    add("--examples", metavar="N", type=int, default=1, help="show this many for each cause")
    add("-j", "--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args(argv)
    args.forms = args.forms or (0 if args.graphs else 500)
    # The children are in groups of their own, which only an unwinding parent ends.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A miscompiled program, or a compiler that has lost its way, may allocate without bound.
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))

    setting = SETTINGS[args.setting]
    options = ImportOptions(target=setting.target, disabled_rules=args.disable_rule)
    forms = _generate(_makers(args, options), args.jobs)
    verdicts = _judge_all(forms, setting, args.jobs, args.cache and args.cache / args.setting)
    failed = [form for form in forms if not verdicts[form.index].is_good]
    reducing = partial(_reduce, options, setting) if args.reduce else None
    least = _save(failed, args.save, reducing, args.jobs) if args.save else {}
    groups: dict[tuple[str, ...], list[Form]] = {}
    for form in forms:
        if not (verdict := verdicts[form.index]).is_good or form.warnings:
            cause = least.get(form.index, form.recipe), *_cause(form, verdict)
            groups.setdefault(cause, []).append(form)
    for cause, group in sorted(groups.items()):
        print(f"{len(group)} x {': '.join(filter(None, cause))}")
        for form in group[: args.examples]:
            detail = verdicts[form.index].detail if cause[1] == WRONG else ""
            print(f"    {form.index}: {shorten(describe(form), 400)} {detail}")
    return _summarize(forms, verdicts, "match" if setting.runs else "compile")


def _makers(args: argparse.Namespace, options: ImportOptions) -> list[Callable[[], Form | None]]:
    recipes = [
        recipe
        for recipe in (SPEED_RECIPES if args.large else RECIPES)
        if re.search(args.only, recipe.name)
    ]
    sources = sorted(args.zoo.glob("*.onnx")) if args.zoo else []
    return [
        partial(make_graph, args.seed, index, sources, options)
        if index < args.graphs
        else partial(make_form, args.seed, index, draw_recipe(args.seed, index, recipes), options)
        for index in range(args.graphs + args.forms)
    ]


def _generate(makers: list[Callable[[], Form | None]], jobs: int) -> list[Form]:
    # Loaded once here, not in every child.
    import iree.compiler.tools
    import iree.runtime  # noqa: F401
    import onnx.reference.ops
    from onnx_shape_inference import registry

    registry.collect()
    onnx.reference.ops.load_op("", "Abs", 13)
    make_form(0, 0, RECIPES[0])

    tasks = {str(index): maker for index, maker in enumerate(makers)}
    # A fork for each would take longer than the work. Only a batch that crashes is taken apart.
    names = list(tasks)
    batches = {
        name: names[i : i + _PACK_SIZE] for i, name in enumerate(names) if not i % _PACK_SIZE
    }
    work = {key: partial(_call_all, tasks, batch) for key, batch in batches.items()}
    made: dict[str, Any] = {}
    for _, found in run_isolated(work, jobs, 300):
        made |= {} if isinstance(found, Failure) else found
    made |= run_isolated({name: tasks[name] for name in names if name not in made}, jobs, 60)
    for name in (name for name in names if not isinstance(made[name], Form)):
        print(
            f"{name} was not drawn: {made[name].reason if made[name] else 'no reference runs it'}"
        )
    return [form for name in names if isinstance(form := made[name], Form)]


def _call_all(tasks: Mapping[str, Callable[[], Any]], names: list[str]) -> dict[str, Any]:
    return {name: tasks[name]() for name in names}


def _judge_all(
    forms: list[Form], setting: Setting, jobs: int, cache: Path | None
) -> dict[int, Verdict]:
    verdicts = {form.index: Verdict("refused", form.refusal) for form in forms if form.refusal}
    files = {form.index: cache / _cache_key(form) for form in forms} if cache else {}
    for index, file in files.items():
        if index not in verdicts and file.exists():
            verdicts[index] = Verdict(*json.loads(file.read_text()))
    left = [form for form in forms if form.index not in verdicts]
    # A form that is expected to fail would only spoil its pack.
    batches = [[form] for form in left if form.warnings]
    pack: list[Form] = []
    for form in (form for form in left if not form.warnings):
        if not pack or len(pack) == _PACK_SIZE or sum(len(x.module) for x in pack) > _PACK_TEXT:
            batches.append(pack := [])
        pack.append(form)
    tasks = {
        str(number): partial(packs.judge, batch, setting) for number, batch in enumerate(batches)
    }
    for _, found in run_isolated(tasks, jobs, _SECONDS):
        if isinstance(found, Failure):
            raise RuntimeError(found.reason)
        verdicts |= found
        for index in found.keys() & files.keys():
            files[index].parent.mkdir(parents=True, exist_ok=True)
            files[index].write_text(json.dumps(found[index]))
    return verdicts


def _cache_key(form: Form) -> str:
    arrays = (*form.feeds.values(), *(array for results in form.references for array in results))
    return hashlib.sha256(
        b"".join([form.module.encode(), *(a.tobytes() for a in arrays)])
    ).hexdigest()


def _cause(form: Form, verdict: Verdict) -> tuple[str, ...]:
    message = verdict.detail.rpartition("error: ")[2].replace(
        "failed to legalize operation", "illegal"
    )
    message = re.sub(r" that was explicitly.*?(name = \S+|$).*", r" \1", message)
    message = "" if verdict.outcome == WRONG else re.sub(r"[-\d]+", "N", message)[:110]
    return (
        verdict.outcome,
        message,
        "warned of " * bool(form.warnings) + " ".join(form.warnings),
    )


def _save(
    forms: list[Form], directory: Path, reducing: Callable[[Path], str] | None, jobs: int
) -> dict[int, str]:
    """Return the operators that `reducing` leaves of each."""
    directory.mkdir(parents=True, exist_ok=True)
    stems = {str(form.index): directory / f"{form.recipe}_{form.index}" for form in forms}
    for form, stem in zip(forms, stems.values(), strict=True):
        onnx.save(form.model, f"{stem}.onnx")
        np.savez(f"{stem}.npz", allow_pickle=False, **form.feeds)
    tasks = {key: partial(reducing, stem) for key, stem in stems.items() if reducing}
    found = run_isolated(tasks, jobs, 2 * _REDUCING_SECONDS)
    return {int(key): least for key, least in found if least and isinstance(least, str)}


def _reduce(options: ImportOptions, setting: Setting, stem: Path) -> str:
    result = reduce_model(
        f"{stem}.onnx",
        f"{stem}_least.onnx",
        options,
        inputs=[f"{stem}.npz"],
        iree_flags=setting.further,
        time_limit=_REDUCING_SECONDS,
    )
    return ", ".join(sorted(set(result.operators)))


def _summarize(forms: list[Form], verdicts: dict[int, Verdict], verb: str) -> int:
    """Return 1 if any form goes wrong without a warning, or if none matches."""
    missed = [form for form in forms if not verdicts[form.index].is_good]
    matched = len(forms) - len(missed)
    warned = sum(bool(form.warnings) for form in missed)
    silent = sum(verdicts[form.index].outcome == WRONG and not form.warnings for form in missed)
    alarms = sum(bool(form.warnings) for form in forms) - warned
    print(
        f"{len(forms)} models: {matched} {verb} ({matched / max(len(forms), 1):.1%}), {alarms} of "
        f"them with a warning. Of the other {len(missed)}, {warned} were warned of, and {silent} "
        "are wrong with no warning."
    )
    unwarned = [f for f in missed if not f.warnings and verdicts[f.index].outcome != "refused"]
    return int(bool(unwarned) or not matched)
