"""Every workaround, check and faulty form proves itself on its reproducer."""

import atexit
import fcntl
import functools
import hashlib
import json
import zlib
from pathlib import Path

import pytest

from devtools.oracle import Oracle, difference
from devtools.reproducers import NAMES, Reproducer
from devtools.settings import Setting
from devtools.support.main import source_digest
from onnx_importer import ImportOptions, OnnxImportError
from onnx_importer._backends.support import load_table
from onnx_importer._backends.toolchains import compile_module, iree
from onnx_importer._ops import RULE_SET
from onnx_importer._pipeline import run_pipeline
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.options import TARGET_NAMES
from onnx_importer._support.worker import Worker
from onnx_importer._write import Request
from processes import has_avx2

_TIMEOUT = 300
MATCHES, FAILS, WRONG = "matches", "fails", "wrong"
WITH_SYMPTOMS = {rule.id: rule for rule in RULE_SET.rules if rule.reason and not rule.slow}
SETTLED = {name: [x for x in TARGET_NAMES if name in load_table(x).forms] for name in NAMES}
# No rule takes these nodes.
UNMENDED = {"cast-to-4-bit", "tosa-doubles", "tosa-dynamic-image"}
REFUSED = {"vulkan-other-floats"}
IN_REWRITES = {"loop-result-handed-on"}  # only what another rule makes has the fault
RACES = {"concat-read-early"}  # test_schedules.py shows these without luck
# Without these rules, another one takes the reproducer.
MENDED_TWICE = {
    "if-differing-branches",
    "log-softmax-old-form",
    "reshape-computed-zero",
    "reshape-inferred-size",
}


def target_of(name):
    """Return the first target that has the fault."""
    rule = WITH_SYMPTOMS.get(name)
    dialect = next((x for x in TARGET_NAMES if name.startswith(x)), "iree")
    known = (rule and rule.seen_in) or SETTLED[name] or [dialect]
    return Reproducer(name).target or next(iter(known))


def imported(name, **options):
    reproducer = Reproducer(name)
    options = ImportOptions(target=target_of(name), check=reproducer.check, **options)
    return run_pipeline(reproducer.model, options, Report())


def codes(result, severity):
    return [item.code for item in result.report.diagnostics if item.severity == severity]


@functools.cache
def worker():
    atexit.register((started := Worker()).close)
    return started


def drop_worker():
    worker().close()
    worker.cache_clear()


def skip_unless_it_runs_here(name):
    if any("target-cpu" in flag for flag in Reproducer(name).flags) and not has_avx2():
        pytest.skip("this CPU cannot run the code that has the fault")
    if target_of(name) == "iree-vulkan" and not Setting("iree-vulkan").runs:
        pytest.skip("there is no Vulkan device")


def outcome(name, work, **options):
    """A wrong program may crash, so it runs in a worker, which is kept until one does."""
    reproducer, module, binary = Reproducer(name), work / "module.mlir", work / "module.vmfb"
    skip_unless_it_runs_here(name)
    setting = Setting(target_of(name))
    imported(name, **options).write(Request(module))
    try:
        compile_module(target_of(name), module, binary, _TIMEOUT, reproducer.flags)
        if not setting.runs:  # then the CPU tells the numbers
            compile_module("iree", module, binary, _TIMEOUT)
        feeds, device = list(reproducer.feeds.values()), setting.device if setting.runs else None
        with worker().time_limit(_TIMEOUT):
            results = worker().call(iree.run_module, binary, feeds, None, "", device)
    except OnnxImportError as error:
        drop_worker()
        return FAILS, str(error)
    if device == "vulkan":  # whose threads spin for as long as it is open
        drop_worker()
    references = list(Oracle(reproducer.model).results(reproducer.feeds))
    references = references[-1:] if reproducer.is_judged_by_onnx else references[:1]
    fault = difference(results, references) if references else "no reference runs it"
    return (WRONG, fault) if fault else (MATCHES, "")


def test_every_symptom_and_every_part_has_a_reproducer():
    parts = {name for form in RULE_SET.forms for name in form.apart}
    assert (WITH_SYMPTOMS.keys() | parts) - set(NAMES) == set()
    assert [name for name in parts if not Reproducer(name).model.doc_string] == []


@pytest.mark.parametrize("name", [x for x in NAMES if x in WITH_SYMPTOMS or SETTLED[x]])
def test_a_fault_is_mended_or_else_warned_of(name):
    assert name in IN_REWRITES or name in codes(imported(name, legalize=False), "warning")
    if name in REFUSED:
        with pytest.raises(OnnxImportError, match=name):
            imported(name)
    else:
        assert codes(imported(name), "warning") == [name] * (name in UNMENDED)
    if name in WITH_SYMPTOMS:
        without = imported(name, disabled_rules=[name])
        assert name not in codes(without, "note")
        assert (name in codes(without, "warning")) == (name not in MENDED_TWICE)


def digest_of(name, work):
    imported(name).write(Request(module := work / "module.mlir"))
    return hashlib.sha256(module.read_bytes()).hexdigest()[:8]


@pytest.mark.parametrize("name", sorted(set(NAMES) - UNMENDED - REFUSED))
def test_a_reproducer_matches(name, work, request):
    """Those whose module has changed are compiled, and a sample that rotates with the source."""
    record = Path(__file__).with_name("data") / "reproducers.json"
    digest, recorded = digest_of(name, work), json.loads(record.read_text())
    is_drawn = zlib.crc32(f"{name} {source_digest()}".encode()) % 25 == 0
    if recorded.get(name) == digest and not (is_drawn or request.config.getoption("--whole")):
        return
    found, details = outcome(name, work)
    if name in WITH_SYMPTOMS and WITH_SYMPTOMS[name].unchecked:
        assert (found, " node 'y': " in details) == (FAILS, True)
    else:
        assert (found, details) == (MATCHES, "")
    if request.config.getoption("--record"):
        with record.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            known = {key: x for key, x in json.load(file).items() if key in NAMES} | {name: digest}
            file.seek(0)
            file.truncate(file.write(json.dumps(known, indent=0, sort_keys=True) + "\n"))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", [name for name in WITH_SYMPTOMS if name not in RACES])
def test_a_rule_is_still_needed(name, work):
    """After an upgrade, delete those that are not."""
    off = {"legalize": False} if name in MENDED_TWICE else {"disabled_rules": [name]}
    assert outcome(name, work, optimize=False, **off)[0] != MATCHES
