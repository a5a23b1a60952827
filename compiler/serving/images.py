"""The images of a request: they lengthen its prompt, and the steps that prefill it run the vision tower."""

from collections.abc import Iterator

from infer.compiler.ir.limits import Limit
from infer.compiler.ir.model import Batch, Model
from infer.compiler.ir.numbers import Number, Rounding
from infer.compiler.ir.vision import Image
from infer.compiler.lowering.decoder import Work
from infer.compiler.lowering.pool import Pool
from infer.compiler.serving.workload import Workload


def image_tokens(model: Model, workload: Workload, rounding: Rounding) -> Number:
    """What all of a request's images add to its prompt."""
    image = _image(model, workload, rounding)
    return 0.0 if image is None or workload.images is None else workload.images * image.tokens


def encoding(pool: Pool, workload: Workload) -> Pool:
    """A step encodes as large a share of a prompt's images as it prefills of its tokens, so a cached one is spared."""
    vision, images = pool.decoder.model.vision, workload.images
    image = _image(pool.decoder.model, workload, pool.decoder.site.rounding)
    if vision is None or image is None or images is None:
        return pool

    def encode(batch: Batch) -> Iterator[Work]:
        return vision.operations(image, images * batch.prefill / workload.input, pool.shard.tensor)

    return pool.adding(encode).reserving("vision tower", workspace=(images > 0) * vision.workspace(image))


def limits(model: Model, workload: Workload) -> Iterator[Limit]:
    if workload.images is not None and model.vision is None:
        message = (
            "a request has {images} images, and the model has no vision tower; choose another or add `model.vision`"
        )
        yield Limit(1.0 * (workload.images > 0) - 0.5, message, {"images": workload.images}, smooth=False)


def _image(model: Model, workload: Workload, rounding: Rounding) -> Image | None:
    if model.vision is None or workload.images is None:
        return None
    return model.vision.image(workload.image_width, workload.image_height, rounding)
