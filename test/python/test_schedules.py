"""A race may go unseen in any run, so these read the order that IREE gives the work."""

import re

from iree.compiler.tools import compile_file

from devtools.reproducers import Reproducer
from onnx_importer import ImportOptions, import_model
from onnx_importer._backends.toolchains.iree import CPU_FLAGS


def reads_while_writing(name, work, **options):
    """Tell whether a group of concurrent commands copies out of a buffer that it also writes."""
    import_model(Reproducer(name).model, ImportOptions(**options)).save(module := work / "m.mlir")
    flags = [*CPU_FLAGS, "--compile-to=stream"]
    text = compile_file(str(module), extra_args=flags).decode()
    for _, group in re.findall(r"(?ms)^( +)stream\.cmd\.concurrent \{(.*?)^\1\}", text):
        sources = re.findall(r"stream\.cmd\.copy (%\w+)\[", group)
        if set(sources) & set(re.findall(r"(?:rw|wo) (%\w+)\[", group)):
            return True
    return False


def test_a_cut_of_a_concat_waits_for_every_part(work):
    name = "concat-read-early"
    assert reads_while_writing(name, work, disabled_rules=[name])
    assert not reads_while_writing(name, work)


def test_the_filling_of_a_concat_makes_no_race(work):
    name = "concat-shared-beginning"
    assert not reads_while_writing(name, work, disabled_rules=["concat-read-early"])
