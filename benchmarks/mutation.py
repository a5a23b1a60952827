"""Makes small errors in the physics, one at a time, and lists those that tests/physics does not notice.

    python benchmarks/mutation.py --count 100 compiler/lowering plugins/chips

A mutant replaces the code of a function in this process, so that JAX starts only once. No file is changed.
"""

import argparse
import ast
import contextlib
import functools
import gc
import io
import random
import re
import sys
import types
from pathlib import Path

import pytest

from infer._api.spec import registry

ROOT = Path(__file__).resolve().parent.parent
# The first pattern in a file's path picks the tests that are run, as pytest's `-k`. Each policy and load costs a trace.
TESTS = {
    "lowering": "test_steps or test_memory_ledger",
    "chips": "test_kernels or test_communication",
    "static": "test_other_policies and static",
    "disaggregated": "test_other_policies and not static",
    "open_loop|queues|fixed_point|prefill_queue": "open_arrivals and not static",
    "policies": "test_continuous_batching and not open_arrivals",
}
OPPOSITES = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
BOUNDS = {"minimum": "maximum", "maximum": "minimum"}


def mutate(node):
    """Swaps an operator or a bound, or doubles a constant. Tiny constants only guard against division by zero."""
    if isinstance(node, ast.BinOp | ast.AugAssign) and type(node.op) in OPPOSITES:
        node.op = OPPOSITES[type(node.op)]()
    elif isinstance(node, ast.Attribute) and node.attr in BOUNDS:
        node.attr = BOUNDS[node.attr]
    elif isinstance(node, ast.Constant) and type(node.value) in (int, float) and 0.01 <= node.value <= 1e4:
        node.value *= 2
    else:
        return False
    return True


def nodes(tree):
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    return list(dict.fromkeys(node for function in functions for line in function.body for node in ast.walk(line)))


def codes(code):
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield inner
            yield from codes(inner)


@contextlib.contextmanager
def installed(tree, functions):
    compiled = compile(tree, functions[0].__code__.co_filename, "exec")
    mutated = {(code.co_qualname, code.co_firstlineno): code for code in codes(compiled)}
    originals = [function.__code__ for function in functions]
    for function, code in zip(functions, originals, strict=True):
        function.__code__ = mutated.get((code.co_qualname, code.co_firstlineno), code)
    yield
    for function, code in zip(functions, originals, strict=True):
        function.__code__ = code


def passes(selection):
    if "interpreter" in sys.modules:
        sys.modules["interpreter"].traced.cache_clear()
    tests = [str(ROOT / "tests" / "physics"), "-k", selection]
    with contextlib.redirect_stdout(io.StringIO()):
        return pytest.main(["-x", "--tb=no", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", *tests]) == 0


@functools.cache
def checked(selection):
    if not passes(selection):
        sys.exit(f"the tests `{selection}` fail without any mutant")
    return selection


def selection_for(path):
    return checked(next(TESTS[pattern] for pattern in TESTS if re.search(pattern, str(path.relative_to(ROOT)))))


def run(folder, count, seed):
    registry()
    paths = sorted((ROOT / folder).rglob("*.py"))  # Schedulers are the simulator's, which tests/simulation holds.
    sources = {path: path.read_text(encoding="utf-8") for path in paths if "schedul" not in str(path.relative_to(ROOT))}
    sites = [(path, i) for path in sources for i, node in enumerate(nodes(ast.parse(sources[path]))) if mutate(node)]
    live = [
        each for each in gc.get_objects() if type(each) is types.FunctionType and folder in each.__code__.co_filename
    ]
    sample, survivors = sorted(random.Random(seed).sample(sites, min(count, len(sites)))), 0
    for path, index in sample:
        tree, selection = ast.parse(sources[path]), selection_for(path)
        node = nodes(tree)[index]
        before = ast.unparse(node)
        mutate(node)
        with installed(tree, [each for each in live if Path(each.__code__.co_filename).resolve() == path]):
            if passes(selection):
                survivors += 1
                print(f"{path.relative_to(ROOT)}:{node.lineno}: {before}  ->  {ast.unparse(node)}", flush=True)
    print(f"{folder}: {survivors} of {len(sample)} mutants survive, out of {len(sites)} possible", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--count", type=int, default=50, help="mutants for each folder")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for chosen in arguments.folders:
        run(chosen, arguments.count, arguments.seed)
