"""The families that can be imported, by their `model_type`."""

from infer.plugins.huggingface.families import (
    deepseek,
    early,
    gemma,
    hybrids,
    llama,
    mimo,
    minimax,
    nemotron_nas,
    qwen,
    step,
)

FAMILIES = {
    name: family
    for module in (deepseek, early, gemma, hybrids, llama, mimo, minimax, nemotron_nas, qwen, step)
    for name, family in module.FAMILIES.items()
}
