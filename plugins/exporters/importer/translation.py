"""From one server's arguments to a deployment's fields. What no rule takes is left over, to be listed."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import attrs

from infer.plugin import KnownModel, LaunchFile
from infer.plugins.checkpoint_names import NAMES_A_FORMAT
from infer.plugins.exporters.engines.flags import read
from infer.plugins.exporters.engines.sglang_scheduling import LATE_ALLOCATION, RESERVES_EARLY
from infer.plugins.exporters.importer import cache_pools
from infer.plugins.exporters.importer.processes import unknowns
from infer.plugins.exporters.importer.servers import Argument, Started
from infer.plugins.exporters.importer.spellings import ROUTING, SYNONYMS

Fields = dict[str, Any]

_AS_PREDICTED = {
    "backend": ("pytorch",),
    "chunked_prefill": (True,),
    "enable-chunked-prefill": (True,),
    "async-scheduling": (True,),
    "overlap_scheduler": (True,),
    "graph_padding": (True,),
    "exact_fraction": (True,),
    "aiter": (True,),
    "local_head": (True,),
    "dense_tensor": (1,),
    "videos": (0,),
    "multimodal": (True,),
    "state_layout": ("DS",),
    "draft_branches": (1,),
    "ngram_branches": (1,),
    "connector": ("nixl", "mooncake"),
    "decode_allocation": (LATE_ALLOCATION,),
    "decode_prefix_caching": (True,),
    "offloads_only_prompts": (False,),
    "rank_balance": ("total_requests", "total_tokens"),
    "further_hold": (0,),
    "admitted_share": (1,),
    "saves_prompt_ends": (True,),
    "saves_branches": (True,),
    "all_to_all": ("deepep", "deepep_low_latency", "deepep_high_throughput", "mori", "flashinfer_nvlink_one_sided"),
    "expert_kernels": ("deep_gemm", "flashinfer_cutedsl", "marlin"),
    "expert_activations": ("mxfp8",),
    "all_to_all_mode": ("auto", "low_latency"),
    "lora_modules": ("all",),
    "distributed-executor-backend": ("mp",),
    "enable-multimodal": (True,),
    "router-policy": tuple(ROUTING),
}
"""Values that every prediction assumes, and that therefore need no field."""
_FROM_THE_WORKLOAD = ("mean_length", "expanded_tokens")
"""Sizes that every prediction takes to suit its workload."""
_SPECULATING_BATCH = 48
"""SGLang's `--max-running-requests` with speculative decoding, where that is unset."""
_LOW_LATENCY_CHUNK = 256
"""vLLM's `--max-num-batched-tokens` with DeepEP's low-latency kernels, where that is unset (config/scheduler.py)."""
_HOLD_TIMEOUTS = {"sglang": 30, "trtllm": 50}
"""The engines that can hold a prefill for other attention ranks, and their default limits."""
_RECURRENT = frozenset(("mamba2", "gated_delta"))
_FORMATS = {"dtype": "quantization.weights", "kv_cache": "quantization.kv_cache", "state": "quantization.state"}


@attrs.define
class Translation:
    server: Started
    file: LaunchFile
    left: dict[str, Argument] = attrs.field(init=False)
    notes: list[str] = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.left, self.notes = dict(self.server.arguments), list(self.server.notes)

    def role(self) -> str | None:
        """vLLM's `kv_both` says nothing, so the manifest's label decides then."""
        words = [self._take(key, "prefill", "decode") for key in ("disaggregation-mode", "role")]
        words += [role for role in ("prefill", "decode") if self._take(f"is-{role}-worker", True)]
        self._take("disaggregation-mode", "prefill_and_decode", "agg")
        if "role" in self.left and self.left["role"].value == "kv_both":
            del self.left["role"]
        return next(filter(None, words), self.server.process.role)

    def fields(self, role: str | None) -> Fields:
        revision = self._take("revision")
        checkpoint = self._checkpoint("model")
        model = self.file.model(checkpoint, None if revision is None else str(revision))
        caches = self._caches_prefixes(model, role)
        length = None if self._take("context_length", -1, "auto") else self._count("context_length")
        fields: Fields = {
            "model": model.name,
            "model.source": model.source,
            "model.context": None if length == model.context else length,
            "model.vision": "none" if self._take("text_only", True, False) else None,
            "chip": self.server.process.chip,
            "engine": self.server.engine,
            "engine.overlap": 1 if self._take("overlap", True, False) else None,
            "engine.mixes_prefill": self._take("mixes_prefill", True, False) or None,
            "engine.reserves_windows": self._take("whole_windows", True, False) or None,
            **self._layout(model),
            "serve.engine_fraction": self._fraction(),
            **dict(self._formats(model, checkpoint)),
            **self._speculation(),
            **self._extras(model, role, caches),
        }
        if "shard.attention_data" in fields:
            fields |= self._all_to_all(fields, role) if "shard.expert" in fields else {}
            fields |= self._ranks() | ({} if role == "prefill" else self._hold())
            if self.server.engine == "vllm":
                self._take("all_to_all", "allgather_reducescatter")  # Its default, which the catalogue has.
            if self.server.engine == "vllm" or (self.server.engine == "trtllm" and role is None):
                fields["engine.expert_buffer_share"] = None if fields["serve.chunk"] else 1  # It keeps its own chunk.
        is_sglang = self.server.engine == "sglang"
        if role == "prefill":  # Elsewhere it turns the CUDA graphs of decode steps off.
            self._take("all_to_all_mode", "normal")
        if isinstance(most := self._peek("max-prefill-tokens"), int) and most >= (fields["serve.chunk"] or math.inf):
            del self.left["max-prefill-tokens"]
        if is_sglang and self._peek("multimodal") and not fields["serve.engine_fraction"]:
            self.notes.append("its default fraction leaves room for images; state them with `workload.images`")
        if is_sglang and role == "prefill" and not self._take("decode_allocation", LATE_ALLOCATION):
            self.notes.append(RESERVES_EARLY)
        if is_sglang and "speculative" in self.server.arguments and not fields["serve.batch"]:
            fields["serve.batch"] = _SPECULATING_BATCH
            self.notes.append(f"SGLang runs at most {_SPECULATING_BATCH} requests when it speculates, unless told")
        if is_sglang and role != "prefill" and not fields["engine.reserves_windows"]:
            fields |= self._cache_pools(model, fields["serve.batch"], caches)
        for key in _FROM_THE_WORKLOAD:
            self._take(key)
        for key, usual in _AS_PREDICTED.items():
            self._take(key, *usual)
        return {path: value for path, value in fields.items() if value is not None}

    def _layout(self, model: KnownModel) -> Fields:
        """Engines count a batch and a chunk for a replica, an attention rank or a pipeline stage."""
        is_vllm, pipeline = self.server.engine == "vllm", self._count("pipeline") or 1
        ranks, copies = self._count("attention_data") or 1, self._count("dp-size") or 1
        if self._take("enable-dp-attention", True, False):
            ranks, copies = max(ranks, copies), 1
        if is_vllm and not model.has_experts:  # Its ranks then share nothing.
            ranks, copies = 1, ranks
        chips = (self._count("tensor") or 1) * ranks if is_vllm else self._count("stage_chips") or 1
        ranks = chips if self._take("has_attention_data", True, False) else ranks
        if chips % ranks:
            problem = f"{ranks} attention ranks do not divide {chips} chips"
            raise self.server.process.refusal(problem, "correct one of the two")
        is_spread = self._take("has_expert", True, False) or self._take("enable-ep-moe", True)
        if self.server.engine == "sglang" and not self._take("all_to_all", "none") and "all_to_all" in self.left:
            is_spread = True  # An all-to-all backend sets its `--ep-size` to `--tp-size`.
        expert = max(self._count("expert") or 1, chips if is_spread else 1)
        sizes = {"attention_data": ranks, "pipeline": pipeline, "expert": expert if model.has_experts else 1}
        sizes |= {"context": self._count("context") or 1, "replicas": copies * self._servers(chips * pipeline * copies)}
        shares = {"batch": 1, "rank_batch": ranks, "stage_batch": ranks * pipeline}
        batch = next((count * times for key, times in shares.items() if (count := self._count(key))), None)
        if batch and isinstance(graphs := self._peek("graph_batch"), int) and graphs * ranks * pipeline >= batch:
            del self.left["graph_batch"]
        is_unchunked = self._peek("all_chunks") == -1
        chunk = self._count("chunk") or (None if is_unchunked else (self._count("all_chunks") or 0) // ranks)
        layout = {f"shard.{name}": size for name, size in sizes.items() if size != 1}
        return {"shard.tensor": chips // ranks, **layout, "serve.batch": batch, "serve.chunk": chunk or None}

    def _all_to_all(self, fields: Fields, role: str | None) -> Fields:
        """The catalogue's SGLang has an all-to-all and its vLLM an all-gather, and a server may have the other."""
        backend = self._peek("all_to_all")
        if self.server.engine == "sglang" and backend is None:
            advice = "the estimates are for an all-to-all, as with `--moe-a2a-backend deepep`"
            self.notes.append(f"it gathers every token on every attention rank; {advice}")
        if self.server.engine != "vllm" or backend not in _AS_PREDICTED["all_to_all"]:
            return {}
        found: Fields = {} if fields["engine.overlap"] else {"engine.gathers_tokens": False}
        if backend != "deepep_low_latency":
            return found
        if role != "decode" or not fields["engine.overlap"]:
            self.notes.append("the estimates leave out DeepEP's low-latency buffers, which grow with the chunk")
        return found | {"serve.chunk": fields["serve.chunk"] or _LOW_LATENCY_CHUNK}

    def _ranks(self) -> Fields:
        if self.server.engine == "sglang" and self._peek("rank_balance") not in _AS_PREDICTED["rank_balance"]:
            advice = "the estimates take the idlest, as `--load-balance-method total_requests` does"
            self.notes.append(f"it deals requests to attention ranks whatever their load; {advice}")
        if not self._take("rank_affinity", True, False):
            return {}
        self.notes.append("a request follows its prefix to an attention rank, and is taken to do so to a replica too")
        return {"router": "cache_aware"}

    def _hold(self) -> Fields:
        """The catalogue's engines hold prefills, and a server does only when told."""
        if self.server.engine not in _HOLD_TIMEOUTS:
            return {}
        if not self._take("holds_prefills", True, False):
            return {"engine.rank_alignment": 0}
        if self.server.engine == "trtllm" and "further_hold" not in self.left:
            self.notes.append("the estimates leave out the 10 steps of its default `batching_wait_iters`")
        timeout = 1 if self._take("hold_timeout", 0) == 0 else self._count("hold_timeout")
        return {"engine.hold_steps": (timeout or _HOLD_TIMEOUTS[self.server.engine]) - 1}

    def _servers(self, used: int) -> int:
        """How many there are, each with `used` GPUs. A StatefulSet's `replicas` may count the hosts of one."""
        gpus, pods = self.server.process.gpus or used, self.server.process.replicas
        if self.server.has_own_rank and pods > 1 and not self.server.process.gpus:
            self.notes.append(f"no GPU limit says how many of its {pods} pods make a server, so each counts as one")
        if self.server.has_own_rank and used % gpus == 0 and gpus * pods % used == 0:
            return gpus * pods // used
        if gpus != used:
            self.notes.append(f"a replica is given {gpus} GPUs, and its flags use {used}")
        return pods

    def _formats(self, model: KnownModel, checkpoint: str) -> Iterator[tuple[str, Any]]:
        for key, path in _FORMATS.items():
            if not self._take(key, "auto") and (format := self._take(key)):
                is_as_stored = key == "dtype" and (model.is_quantized or format == "bf16")
                yield path, None if is_as_stored else format
        if model.is_quantized:
            if scheme := self.left.pop("quantize", None):
                self.notes.append(f"`{scheme}` is taken to name the formats that `{model.name}` is stored in")
            if self.server.arguments.get("kv_cache", Argument("", "auto")).value == "auto":
                self.notes.append("the KV cache is taken to be in 16 bits; a quantized checkpoint may ask for fp8")
        elif self._take("quantize"):
            yield "quantization.weights", "fp8"
        elif named := NAMES_A_FORMAT.search(checkpoint):
            advice = "set `quantization.weights`, or give `--model` the checkpoint's config.json"
            self.notes.append(f"the checkpoint's name says {named[0]}, and `{model.name}` is in 16 bits; {advice}")

    def _speculation(self) -> Fields:
        method, drafter = self._peek("speculative"), self.left.get("drafter")
        if drafter and "speculative" not in self.left:  # vLLM tells it from the drafter's name.
            method = "eagle" if "eagle" in str(drafter.value).lower() else "draft"
        if method == "eagle" and (not drafter or "nextn" in str(drafter.value).lower()):  # As SGLang calls MTP.
            method = "mtp"
        if method is None or not self.left.keys() & {"lookahead", "mtp_lookahead", "verified_tokens"}:
            return {}
        counts = [self._count("mtp_lookahead"), self._count("lookahead")]
        lookahead = next(filter(None, counts), None) or (self._count("verified_tokens") or 1) - 1
        self._take("verified_tokens", lookahead + 1)
        model = self.file.drafter(self._checkpoint("drafter")).name if method == "draft" else None
        for key in ("speculative", "drafter"):
            self.left.pop(key, None)
        self.notes.append("the acceptance rate is a typical one; set `speculative.accepted_length` from your logs")
        return {"speculative": method, "speculative.lookahead": lookahead, "speculative.model": model}

    def _extras(self, model: KnownModel, role: str | None, caches: bool) -> Fields:
        fields: Fields = {"deterministic": "deterministic" if self._take("deterministic", True, False) else None}
        # With such layers, a `prefix_cache` block takes memory from every request even if nothing is reused.
        is_dear = not model.attention.isdisjoint({*_RECURRENT, "compressed"})
        lacks_cache = role == "decode" and self.server.engine == "sglang" and not caches
        if (stated := self._take("prefix_caching", True, False)) is not False and not (is_dear and lacks_cache):
            fields["prefix_cache"] = "prefix_cache" if is_dear and caches and role != "prefill" else None
            fields |= {f"prefix_cache.{name}": self._count(name) for name in ("block", "checkpoint")}
        if stated:
            self.notes.append("prefix caching is on; state the reuse with `workload.cached`, `prefix` or `turns`")
        if self._take("has_lora", True, False):
            usual = 8 if self.server.engine == "sglang" else 1  # The engines' own defaults.
            fields |= {"lora.adapters": self._count("adapters") or usual, "lora.rank": self._count("lora_rank")}
        return fields

    def _caches_prefixes(self, model: KnownModel, role: str | None) -> bool:
        """Whether it saves its layers' states for later prompts, as TensorRT-LLM does not by default.

        vLLM does not for a model with only recurrent layers (config/model.py), nor SGLang in a decode pool unless told
        (arg_groups/pd_disaggregation_hook.py).
        """
        if self.server.engine == "sglang" and role == "decode":
            return bool(self._peek("decode_prefix_caching"))
        is_on = {"sglang": True, "vllm": bool(model.attention - _RECURRENT)}.get(self.server.engine, False)
        return is_on and self._peek("prefix_caching") is not False

    def _cache_pools(self, model: KnownModel, batch: int | None, caches: bool) -> Fields:
        """Their flags stay listed, since no field holds a pool's size."""
        if not model.attention.isdisjoint(_RECURRENT):
            return cache_pools.for_states(self._peek("state_slots"), batch, caches, self.notes)
        if model.has_some_windows:
            return cache_pools.for_windows(self._peek("window_ratio"), batch, caches, self.notes)
        return {}

    def _checkpoint(self, key: str) -> str:
        named = self.left.pop(key, None)
        path = self.server.process.on_the_host(str(named.value)) if named else ""
        for name in unknowns(path):  # Shown as written, so that `--model` can still stand in for it.
            path = path.replace(f"\0{name}\0", f"${{{name}}}")
        return path

    def _peek(self, key: str) -> Any:
        """In our words. None where it is absent, or has a word that the table lacks."""
        argument = self.left.get(key)
        if argument is None or argument.row is None:
            return argument and argument.value
        row, word = argument.row, argument.value
        if row.words:
            ours = "mtp" if str(word).endswith("_mtp") else SYNONYMS.get(str(word).lower(), str(word).lower())
            word = row.words.get(ours, word)
        value = read([row], {row.spelling: word})[0].get(row.setting)
        return word if value is None and word == "auto" else value

    def _take(self, key: str, *allowed: object) -> Any:
        if key in self.left and self.left[key].row:
            self.server.process.require_known(f"`{self.left[key].spelling}`", self.left[key].value)
        value = self._peek(key)
        if value is None or (allowed and value not in allowed):
            return None
        del self.left[key]
        return value

    def _count(self, key: str) -> Any:
        return self._number(key, "a whole number above zero", lambda value: isinstance(value, int) and value > 0)

    def _fraction(self) -> Any:
        return self._number("engine_fraction", "a fraction above 0 and up to 1", lambda value: 0 < value <= 1)

    def _number(self, key: str, wanted: str, is_valid: Callable[[float], bool]) -> Any:
        argument = self.left.pop(key, None)
        if argument is None:
            return None
        self.server.process.require_known(f"`{argument.spelling}`", argument.value)
        if type(argument.value) not in (int, float) or not is_valid(argument.value):
            raise self.server.process.refusal(f"`{argument.spelling}` takes {wanted}", "correct its value")
        return argument.value
