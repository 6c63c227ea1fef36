"""A prefix that once stood for one flag keeps doing so, though later flags share it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

_FIRST_FLAGS = """clear-domain data-dir data-prop depfile dim disable-function-expansion-allowlist
    elide-weights emit-bytecode externalize-inputs-threshold externalize-params follow-symlinks
    freeze-input help input-shape inputs inspect jobs json keep-temps large-model
    mlir-print-debuginfo no-check no-clear-domain no-data-prop no-externalize-params no-large-model
    no-legalize no-save-params no-verify num-elements-threshold opset-version output-dir
    param-gb-threshold params-scope quiet report save-params save-params-to strict temp-dir
    validate verbose verify-checksums version"""


def spelled_out(words: Iterable[str]) -> Iterator[str]:
    flags, rest = [f"--{name}" for name in _FIRST_FLAGS.split()], iter(words)
    for word in rest:
        if word == "--":
            yield from (word, *rest)
            return
        name, equals, value = word.partition("=")
        found = [flag for flag in flags if flag.startswith(name)] if name[:2] == "--" else []
        yield f"{found[0]}{equals}{value}" if len(found) == 1 and name != "--output" else word
