"""The programs that a block of code lowers for the device, and their 64-bit operations.

with assuming(TPU), lowered() as programs:
    bj.plan(model, belief, 3)
assert_32_bit(programs)
"""

import re
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

import jax
from jax._src import compiler
from jax.extend.mlir import ir

from experiments.accounting import is_host_work

_WIDE = re.compile(r"(f|i)64>")
_SOURCE = re.compile(r'beliefjax/([\w/]+\.py)":(\d+)')


class Program(NamedTuple):
    name: str
    wide: list[str]
    """Each operation that takes or gives a 64-bit type, and the line that it comes from."""


class Programs(list):
    """Those for the device. `on_host` names the others."""

    def __init__(self):
        self.on_host = []


@contextmanager
def lowered():
    """Collects a `Program` for each, in any thread, but for those inside `on_host`."""
    programs = Programs()
    compile_module = compiler.compile_or_get_cached

    def record(backend, module, *rest, **named):
        name = ir.StringAttr(module.operation.attributes["sym_name"]).value
        if is_host_work():
            programs.on_host.append(name)
        else:
            programs.append(Program(name, _wide_operations(module)))
        return compile_module(backend, module, *rest, **named)

    # A program that an earlier test compiled would not be seen.
    jax.clear_caches()
    with patch.object(compiler, "compile_or_get_cached", record):
        yield programs


def assert_32_bit(programs):
    assert programs, "nothing was lowered for the device"
    faults = [f"{name}: {'; '.join(wide[:4])}" for name, wide in programs if wide]
    assert not faults, "\n".join(["64-bit operations:", *dict.fromkeys(faults)])


def _wide_operations(module):
    found = {}

    def visit(operation):
        types = [str(value.type) for value in (*operation.results, *operation.operands)]
        if wide := next(filter(_WIDE.search, types), None):
            source = _SOURCE.search(str(operation.location))
            place = ":".join(source.groups()) if source else "?"
            found.setdefault(place, f"{operation.name} {wide} at {place}")
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return list(found.values())
