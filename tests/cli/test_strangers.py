"""A stranger's spec in CI reads no secret into the log, waits on nothing, and gives the runner no command."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

import infer
from support import DENSE, run

SECRET = "hunter_two"
PRIVATE = [
    f"TOKEN = {SECRET}:x\n",
    f"TOKEN = {SECRET}\n",
    f'server main {{ password = "{SECRET}" }}\n',
    f'import "{SECRET}"\n',
    f'{{"{SECRET}": 1, "{SECRET}": 2}}',
    f'{{"input": "{SECRET}", "output": "{SECRET}"}}',
    f'{{"model_type": "{SECRET}"}}',
    f'{{"model_type": "llama", "text_config": "{SECRET}"}}',
]
NAMING = [
    'import "{}"',
    'workload w : trace {{ file = "{}" }}',
    'traffic t : trace {{ file = "{}" }}',
    'model m : huggingface {{ config = "{}" }}',
]


@pytest.mark.parametrize("private", PRIVATE)
def test_another_kind_of_file_is_never_quoted(private):
    Path("private.txt").write_text(private)
    Path("link.infer").symlink_to("private.txt")
    Path("spec.infer").write_text(DENSE)
    commands = [("check", "link.infer"), ("fmt", "."), ("diff", "spec.infer", "link.infer")]
    for number, text in enumerate(text.format(name) for text in NAMING for name in ("private.txt", "link.infer")):
        Path(f"{number}.infer").write_text(text)
        commands += [("check", f"{number}.infer"), ("check", "--format", "github", f"{number}.infer")]
    for command in commands:
        result = run(*command)
        assert (result.exit_code, SECRET in result.output) == (2, False), result.output
    assert Path("private.txt").read_text() == private


@pytest.mark.parametrize("rest", ["", "server main { }", "port = 80"])
@pytest.mark.parametrize("use", ["table t of base { show token }", "assert token", "let near = hunter_tw + 1"])
def test_a_file_that_only_parses_as_a_spec_is_never_quoted(rest, use):
    Path("private.js").write_text(f'let token = "{SECRET}"\nlet {SECRET} = 1\n{rest}')
    Path("spec.infer").write_text(f'import "private.js"\n{DENSE}{use}')
    result = run("compile", "spec.infer")
    assert (result.exit_code, SECRET in result.output, "end its name in .infer" in result.output) == (2, False, True)


@pytest.mark.parametrize("sibling", ["hf_quant_config.json", "quantize_config.json"])
@pytest.mark.parametrize(("rest", "is_quoted"), [({}, False), ({"bits": 4}, True)])
def test_a_link_beside_a_config_is_quoted_only_if_it_is_a_models(sibling, rest, is_quoted):
    sizes = dict.fromkeys(("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"), 8)
    Path("config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": 100, **sizes}))
    Path("private.json").write_text(json.dumps({"quant_method": SECRET, **rest}))
    Path(sibling).symlink_to("private.json")
    result = run("import", "config.json")
    assert (result.exit_code, SECRET in result.output) == (2, is_quoted)


@pytest.mark.parametrize("name", ["shared.txt", "shared", "shared.infer.in"])
def test_a_spec_of_only_lets_may_hold_text(name):
    Path(name).write_text('let team = "search"\nassert team != "" "name the team"')
    Path("spec.infer").write_text(f'import "{name}"\n{DENSE}\ntable t of base {{ show team }}')
    assert infer.load("spec.infer").compile().tables["t"].rows[0]["team"] == "search"


def test_a_spec_under_another_suffix_can_still_be_imported():
    Path("common.txt").write_text(f'{DENSE}let team = "search"')
    Path("prices.txt").write_text("let rent = 3 USD/h")
    Path("spec.infer").write_text('import "common.txt"\nimport "prices.txt"\ndeployment a : base { chip.price = rent }')
    assert run("check", "spec.infer").exit_code == 0


@pytest.mark.parametrize("text", NAMING)
def test_a_pipe_is_refused(text):
    os.mkfifo("pipe")
    Path("link.infer").symlink_to("pipe")
    Path("spec.infer").write_text(text.format("link.infer"))
    for command in (("check", "spec.infer"), ("check", "link.infer"), ("fmt", "link.infer")):
        assert run(*command).exit_code == 2


def commands_in(log):
    """As the runner finds them: https://github.com/actions/runner, ActionCommand.cs."""
    return [line for line in log.splitlines() if line.lstrip().startswith("::") or re.search(r"##\w*\[", line)]


SHOUTS = "::warning::a " * 30 + "##[error]b ###[error]c ##vso[task.complete]d"


@pytest.mark.parametrize("form", ["table", "markdown", "csv", "json"])
def test_no_output_holds_a_runners_command(compiled, form):
    result = compiled(f'table t {{ show note = "{SHOUTS}" }}\nassert base.tpot < 0 s "{SHOUTS}"', "--format", form)
    assert "warning::a" in result.stdout
    assert commands_in(result.stdout + result.stderr) == []
    assert form != "json" or SHOUTS in json.dumps(json.loads(result.stdout))


def test_no_error_holds_a_runners_command():
    Path("spec.infer").write_text('import "##[error]x"')
    assert commands_in(run("check", "spec.infer").output) == []
    (annotation,) = run("check", "--format", "github", "spec.infer").output.splitlines()
    assert annotation.startswith("::error file=spec.infer")
    assert "##[" not in annotation


def test_a_terminated_write_leaves_no_file():
    program = (
        "import pathlib, signal; from infer.dsl.files import replacing\n"
        "with replacing(pathlib.Path('out.csv')): signal.raise_signal(signal.SIGTERM)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == -signal.SIGTERM
    assert list(Path().iterdir()) == []


def test_long_lists_cost_nothing_until_they_are_read(monkeypatch):
    made = []
    monkeypatch.setattr(attrs, "evolve", lambda *old, evolve=attrs.evolve, **new: made.append(1) or evolve(*old, **new))
    infer.loads("".join(f"let l{n} = steps(1, 2, 100000)\nlet m{n} = max(l{n})\n" for n in range(30)))
    assert 0 < len(made) < 10_000
