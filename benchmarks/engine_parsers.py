"""Passes command lines through an engine's own argument parser, without PyTorch or a GPU. against_engines.py runs it.

Run it with `python -O`, since some modules assert facts about PyTorch as they load.
It reads a JSON list of argument lists, and prints for each the parser's complaint, or null. Packages that are not
installed become stand-ins, so only parsing is real: none of the checks that an engine makes later, as it starts.
"""

import abc
import argparse
import contextlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import io
import json
import sys
import types

OTHER_DEVICES = ("npu", "musa", "mlu")
TEXTS = {"infer_schema": lambda *_, **__: "() -> ()", "ns": "vllm"}
"""What vLLM needs as real text while it registers its operators."""


class StandIn(abc.ABCMeta):
    """A class that can be called, indexed, subclassed and asked for any attribute."""

    def __getattr__(cls, name):
        if name.startswith(("__", "_abc")):
            raise AttributeError(name)
        return stand_in(name)

    def __call__(cls, *arguments, **options):
        if cls.__module__ != __name__:  # The engine's own subclass.
            return super().__call__(*arguments, **options)
        is_decorator = len(arguments) == 1 and not options and isinstance(arguments[0], type | types.FunctionType)
        return arguments[0] if is_decorator else cls

    def __getitem__(cls, key):
        return cls

    __add__ = __radd__ = __mul__ = __rmul__ = __getitem__
    register = __call__  # ABCMeta has a method of that name.

    def __iter__(cls):
        return iter(())

    def __bool__(cls):
        return False

    def __neg__(cls):
        return cls

    def __index__(cls):
        return 0

    def __setitem__(cls, key, value):
        pass

    def __lt__(cls, other):
        return False

    def __enter__(cls):
        return cls

    def __exit__(cls, *failure):
        return False

    __gt__ = __le__ = __ge__ = __contains__ = __lt__


def stand_in(name):
    if name in TEXTS:
        return TEXTS[name]
    schema = classmethod(lambda cls, source, handler: {"type": "any"})
    methods = dict.fromkeys(("__init__", "__init_subclass__"), lambda *_, **__: None)
    return StandIn(name, (), {"__module__": __name__, "__get_pydantic_core_schema__": schema, **methods})


class Absent(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        caller = sys._getframe(1)
        while "importlib" in caller.f_code.co_filename:
            caller = caller.f_back
        if caller.f_globals.get("__name__", "").startswith(("vllm", "sglang", "dynamo")):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module):
        made = {"__version__": "99.0.0", "__file__": "absent"}

        def attribute(name):
            if name in OTHER_DEVICES or (name.startswith("__") and name not in made):
                raise AttributeError(name)
            return made.setdefault(name, stand_in(name))

        module.__getattr__ = attribute


def vllm():
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    importlib.import_module("vllm.platforms").current_platform.device_type = "cuda"
    parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())
    parser.add_argument("model_tag", nargs="?")
    return parser


def vllm_bench():
    from vllm.benchmarks.serve import add_cli_args
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = FlexibleArgumentParser()
    add_cli_args(parser)
    return parser


def sglang():
    sys.modules["sglang.srt.utils.hf_transformers_patches"] = stand_in("patches")  # There is no transformers to patch.
    from sglang.srt.server_args import ServerArgs

    parser = argparse.ArgumentParser(allow_abbrev=False)
    ServerArgs.add_cli_args(parser)
    return parser


def router(package):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    importlib.import_module(f"{package}.router_args").RouterArgs.add_cli_args(parser, use_router_prefix=False)
    return parser


def dynamo(module, group):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    getattr(importlib.import_module(f"dynamo.{module}"), group)().add_arguments(parser)
    return parser


def aiperf():
    """Its own check of the whole configuration, too."""
    from aiperf.cli_commands.profile import app
    from aiperf.config.flags.resolver import resolve_config

    def parse_args(arguments):
        try:
            resolve_config(app.parse_args(arguments, exit_on_error=False)[1].kwargs["cli_config"])
        except Exception as failure:
            print(" ".join(str(failure).split()), file=sys.stderr)
            raise SystemExit from failure

    return types.SimpleNamespace(parse_args=parse_args)


PARSERS = {
    "aiperf": aiperf,
    "vllm": vllm,
    "vllm_bench": vllm_bench,
    "sglang": sglang,
    "vllm_router": lambda: router("vllm_router"),
    "sglang_router": lambda: router("sglang_router"),
    "dynamo_frontend": lambda: dynamo("frontend.frontend_args", "FrontendArgGroup"),
    "dynamo_trtllm": lambda: dynamo("trtllm.backend_args", "DynamoTrtllmArgGroup"),
}


def complaint(parser, arguments):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            parser.parse_args(arguments)
        except SystemExit:
            return said.getvalue().strip().splitlines()[-1][-300:]
    return None


if __name__ == "__main__":
    if sys.argv[1] != "aiperf":  # It installs whole without a GPU.
        sys.meta_path.append(Absent())
        importlib.metadata.version = lambda name: "99.0.0"
    with contextlib.redirect_stdout(sys.stderr):
        parser = PARSERS[sys.argv[1]]()
        complaints = [complaint(parser, arguments) for arguments in json.load(sys.stdin)]
    print(json.dumps(complaints))
