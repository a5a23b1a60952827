"""What many tests share. Each new shape of deployment costs a compile, so start from these where you can."""

from pathlib import Path

import pytest
from click.testing import CliRunner

import infer
from infer._cli import main
from infer.compiler.questions.notes import notes_on
from infer.dsl.resolution.points import Point

ROOT = Path(__file__).resolve().parent.parent

DENSE = """
deployment base {
  model = llama_3_1_70b
  chip = h100_sxm
  workload { input = 1000, output = 500 }
  shard { tensor = 8 }
  serve { batch = 16 }
}
"""

CONVERSATIONS = """
deployment base {
  model = llama_3_1_8b
  chip = h200_sxm
  chip.memory.host { capacity = 1 GB, bandwidth = 50 GB/s }
  prefix_cache { tier = host, block = 1 }
  router : random { }
  workload { input = 20_000, output = 500, prefix = 0, turns = 10, pause = 5 s, rate = 0.5 req/s }
}
"""


def reference(*parts):
    """A file of the reference material beside the checkout. The test is skipped without it."""
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        pytest.skip("the reference material is absent")
    return path


def deployments(text, **options):
    return infer.loads(text, **options).compile().deployments


def variant(members="", base=DENSE):
    """The metrics of `base` with these members on top."""
    return infer.loads(f"{base}\ndeployment it : base {{ {members} }}").compile(only="it").deployments["it"]


def notes_of(members):
    """The notes on `DENSE` with these members on top. Nothing is evaluated."""
    document = infer.loads(f"{DENSE}\ndeployment it : base {{ {members} }}")._document
    return notes_on([("it", document.node(Point(document.find("it", "deployment"))))])


def errors(text):
    with pytest.raises(infer.SpecError) as caught:
        infer.loads(text)
    return str(caught.value)


def run(*arguments, **options):
    """The `infer` command, in this process. A traceback fails the test."""
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False, **options)
