"""The images of a request: they lengthen its prompt, and the steps that prefill it run the vision tower."""

from collections.abc import Iterator

from infer.compiler.ir.added_fields import added_field
from infer.compiler.ir.lazy import jnp
from infer.compiler.ir.limits import Limit
from infer.compiler.ir.model import Batch, Model
from infer.compiler.ir.numbers import Number, Rounding
from infer.compiler.ir.vision import Image, Vision
from infer.compiler.lowering.decoder import Work
from infer.compiler.lowering.pool import Pool
from infer.compiler.serving.workload import Workload


def image_tokens(model: Model, workload: Workload, rounding: Rounding) -> Number:
    """What all of a request's images add to its prompt."""
    image = _image(model, workload, rounding)
    return 0.0 if image is None or workload.images is None else workload.images * image.tokens


def encoding(pool: Pool, workload: Workload) -> Pool:
    """A step encodes as large a share of a prompt's images as it prefills of its tokens, so a cached one is spared.

    A shared prefix is text, so a hit on it spares none.
    """
    vision, images = pool.decoder.model.vision, workload.images
    image = _image(pool.decoder.model, workload, pool.decoder.site.rounding)
    if vision is None or image is None or images is None:
        return pool
    prefix = added_field(workload, "prefix")
    among = workload.input if prefix is None else jnp.maximum(workload.input - prefix, workload.fresh)
    site, split = pool.decoder.site, pool.decoder.tower_ranks
    encoders = jnp.where(site.rule("spreads_images") > 0, pool.shard.tensor / split, 1.0)

    def encode(batch: Batch) -> Iterator[Work]:
        in_step = images * batch.prefill / among
        return vision.operations(image, jnp.maximum(in_step / encoders, jnp.minimum(in_step, 1.0)), split)

    is_unprofiled = (images > 0) * (1 - site.rule("profiles_tower"))
    return pool.adding(encode).reserving("vision tower", workspace=is_unprofiled * vision.workspace(image))


def limits(model: Model, workload: Workload, rounding: Rounding) -> Iterator[Limit]:
    images, prefix = added_field(workload, "images"), added_field(workload, "prefix")
    if images is not None and added_field(model, "vision") is None:
        message = (
            "a request has {images} images, and the model has no vision tower; choose another or add `model.vision`"
        )
        yield Limit(1.0 * (images > 0) - 0.5, message, {"images": images}, smooth=False)
    if images is not None and prefix is not None:
        message = "the prefix has {need:tok}, and `workload.input` is {have:tok}; raise it, since it counts all text"
        yield Limit.at_most(prefix, workload.input - image_tokens(model, workload, rounding), message)


def _image(model: Model, workload: Workload, rounding: Rounding) -> Image | None:
    vision: Vision | None = added_field(model, "vision")
    if vision is None or added_field(workload, "images") is None:
        return None
    return vision.image(workload.image_width, workload.image_height, rounding)
