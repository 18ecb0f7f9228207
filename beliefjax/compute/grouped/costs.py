"""What the estimates of the routes' costs share, in nanoseconds a row."""

from typing import NamedTuple

from beliefjax.compute.grouped.tiles import PaddedTiles, height_in_turn
from beliefjax.compute.profile import profile

MULTIPLY_ADD = 0.015
"""On a CPU, between those with AVX-512 and with AVX2."""


def on_accelerator(
    batch: int, launches: int, entries: float = 0, indexed: float = 0, multiply_adds: float = 0
) -> float:
    """So many kernels, which for each row move these entries, in order or by index."""
    rates = profile().rates
    assert rates is not None
    moving = entries * rates.entry + indexed * rates.indexed_entry
    return launches * rates.launch / batch + moving + multiply_adds * rates.multiply_add


def elementwise(size: int, batch: int) -> float:
    """One pass over the rows, with the bookkeeping of a loop's step."""
    if profile().is_accelerator:
        return on_accelerator(batch, 4, entries=2 * size, indexed=size)
    return 4 + 0.6 * size + 500 / batch


class TileRates(NamedTuple):
    """What a route over tiles costs on a CPU, besides sorting."""

    tile: float
    entry: float
    """Of a tile's rows."""
    multiply_add: float
    matrix_entry: float
    """Of a tile's copy of its matrix."""

    def cost(self, count: int, size: int, batch: int, tiles: float, height: int) -> float:
        """With so many tiles of this height."""
        each = self.tile + height * size * (self.entry + size * self.multiply_add)
        sorting = 10 + 0.5 * count + 5000 / batch
        return sorting + (each + size**2 * self.matrix_entry) * tiles / batch

    def padded(self, count: int, size: int, batch: int) -> float:
        """For one product over all tiles."""
        return self.cost(count, size, batch, *PaddedTiles.shape(batch, count))

    def in_turn(self, count: int, size: int, batch: int) -> float:
        """For a loop over the tiles in use."""
        height = height_in_turn(batch, count)
        tiles = min(max(count, batch / height + count / 4), batch)
        return self.cost(count, size, batch, tiles, height)


def padded_tiles_on_accelerator(count: int, size: int, batch: int) -> float:
    """Sorting, the products of all tiles, and a copy of each tile's matrix."""
    tiles, height = PaddedTiles.shape(batch, count)
    slots, copied = tiles * height / batch, tiles * size**2 / batch
    entries = count / 8 + 2 * copied + 3 * slots * size
    return on_accelerator(batch, 12, entries, 8 + (slots + 1) * size, slots * size**2)
