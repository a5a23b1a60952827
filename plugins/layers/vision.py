"""The two ways in which vision towers take an image: whole, near its own size, or in square tiles."""

from infer.plugin import UNLIMITED, Image, Number, Rounding, Vision, count, flag, jnp, kind

MAX_TILES = 36
_LARGEST_SIDE = 4096
"""Stands in for a limit that is not stated. No published one lets more tokens through."""


@kind("native")
class NativeResolution(Vision):
    """The image keeps its aspect ratio, and is scaled only to keep within limits: Qwen-VL, Gemma 4, Kimi, Mistral."""

    min_tokens: Number = count("A smaller image is enlarged to this many tokens.", default=1)
    max_tokens: Number = count("A larger image is reduced to this many tokens.", unset=UNLIMITED)
    max_side: Number = count("An image is reduced until no side has more pixels.", unset=UNLIMITED)
    pads: Number = flag("Sides are padded up to whole tokens. Otherwise they are rounded, within the limits.")
    row_tokens: Number = count("Tokens that end each row of the image in the prompt.", default=0, minimum=0)

    def image(self, width: Number, height: Number, rounding: Rounding) -> Image:
        side = self.patch * self.merge
        area = width * height / side**2
        scale = jnp.sqrt(jnp.clip(area, self.min_tokens, self.max_tokens) / area)
        scale = jnp.minimum(scale, self.max_side / jnp.maximum(width, height))
        is_at_most = jnp.maximum(area, self.min_tokens) >= self.max_tokens

        def tokens_along(pixels: Number) -> Number:
            exact = scale * pixels / side
            # Halves go to the even number, as Python's `round` has it.
            nearest = exact + (1 - rounding.relaxation) * (jnp.round(exact) - exact)
            within = jnp.where(is_at_most, rounding.down(exact), jnp.where(scale > 1, rounding.up(exact), nearest))
            padded = rounding.up(exact - 0.999 / side)  # A scaled side first loses its fraction of a pixel.
            return jnp.maximum(jnp.where(self.pads > 0, padded, within), 1.0)

        columns, rows = tokens_along(width), tokens_along(height)
        patches = columns * rows * self.merge**2
        return Image(tokens=(columns + self.row_tokens) * rows, patches=patches, attended=patches)

    def most_tokens(self) -> Number:
        side = jnp.minimum(self.max_side, _LARGEST_SIDE)
        return jnp.minimum(self.max_tokens, (side / (self.patch * self.merge)) ** 2)


@kind("tiled")
class Tiled(Vision):
    """The image is cut into square tiles, with one more for a thumbnail where there are several: Gemma 3, Llama 4."""

    tile: Number = count("Pixels along the side of a tile.")
    max_tiles: Number = count("A larger image is reduced to fit this many tiles.", default=1, maximum=MAX_TILES)

    def image(self, width: Number, height: Number, rounding: Rounding) -> Image:
        columns = jnp.arange(1.0, MAX_TILES + 1)
        rows = jnp.floor(self.max_tiles / columns + 1e-6)
        scale = jnp.minimum(jnp.max(self.tile * jnp.minimum(columns / width, rows / height)), 1.0)
        across, down = (jnp.maximum(rounding.up(scale * side / self.tile - 1e-6), 1.0) for side in (width, height))
        tiles, in_a_tile = across * down, (self.tile / self.patch) ** 2
        patches = (tiles + jnp.minimum(tiles - 1, 1.0)) * in_a_tile
        return Image(tokens=patches / self.merge**2, patches=patches, attended=in_a_tile)

    def most_tokens(self) -> Number:
        return (self.max_tiles + jnp.minimum(self.max_tiles - 1, 1.0)) * (self.tile / (self.patch * self.merge)) ** 2
