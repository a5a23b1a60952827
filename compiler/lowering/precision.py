"""Which format each tensor has, and what a chip makes of it."""

import attrs

from infer.compiler.ir.formats import ARITHMETICS, Checkpoint, Format, Role
from infer.compiler.ir.hardware import Compute
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.numbers import Choice, Number

SIXTEEN_BITS = Format(bits=16.0, group=1.0, scale_bits=0.0, arithmetic=Choice(ARITHMETICS.index("bf16"), ARITHMETICS))
_NVFP4_GROUP = 16


@attrs.frozen(kw_only=True)
class Precision:
    attention: Format
    weights: Format
    experts: Format
    head: Format
    state: Format
    embedding: Format = SIXTEEN_BITS
    kv_cache: Format = SIXTEEN_BITS
    activations: Format | None = None
    """None for each matrix's own format."""
    dequantizes: Number = 0.0
    """1 where the engine multiplies in 16 bits, whatever the formats."""

    @classmethod
    def published(cls, checkpoint: Checkpoint) -> "Precision":
        return cls(**vars(checkpoint))

    def of(self, role: Role) -> Format:
        stored: Format = SIXTEEN_BITS if role in ("plain", "unquantized") else getattr(self, role)
        return stored

    def arithmetic(self, role: Role, compute: Compute) -> tuple[Number, Number]:
        """The peak at which such tensors are multiplied, and whether they must first be widened."""
        if role in ("plain", "unquantized", "kv_cache", "state"):
            return compute.bf16, 0.0
        stored = self.of(role)
        peak, bits, in_fp8 = compute.peak(stored), stored.arithmetic_bits, stored.arithmetic.equals("fp8")
        if self.activations is not None and role != "head":
            # Both sides of a product have one format: the wider of the two.
            is_wider = self.activations.arithmetic_bits >= stored.bits
            peak = jnp.where(is_wider, compute.peak(self.activations), peak)
            bits = jnp.where(is_wider, self.activations.arithmetic_bits, bits)
            in_fp8 = jnp.where(is_wider, self.activations.arithmetic.equals("fp8"), in_fp8)
        is_native = (peak > 0) & (self.dequantizes <= 0)
        # Tensor cores with fp4 also multiply it with fp8, at fp8's peak. Only floats have 8-bit scales.
        has_fp4 = jnp.where(stored.group == _NVFP4_GROUP, compute.nvfp4, compute.mxfp4) > 0
        bits = jnp.where(in_fp8 & has_fp4 & (stored.scale_bits == 8), stored.bits, bits)
        return jnp.where(is_native, peak, compute.bf16), jnp.where(is_native, bits, 16.0) > stored.bits
