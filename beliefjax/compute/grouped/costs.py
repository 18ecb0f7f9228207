"""What the estimates of the routes' costs share, in nanoseconds a row."""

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


def _sorting(count: int, batch: int) -> float:
    return 6 + 0.2 * count + 5000 / batch


def padded_tiles(count: int, size: int, batch: int) -> float:
    """Sorting, the products of all tiles, and a copy of each tile's matrix."""
    tiles, height = PaddedTiles.shape(batch, count)
    if profile().is_accelerator:
        slots, copied = tiles * height / batch, tiles * size**2 / batch
        entries = count / 8 + 2 * copied + 3 * slots * size
        return on_accelerator(batch, 12, entries, 8 + (slots + 1) * size, slots * size**2)
    each = 300 + height * size * (1.2 + size * 0.8 * MULTIPLY_ADD) + size**2 * 0.25
    return _sorting(count, batch) + each * tiles / batch


def tiles_in_turn(count: int, size: int, batch: int) -> float:
    """Sorting, and for each tile in use a turn of a loop, a product and a copy of a matrix."""
    height = height_in_turn(batch, count)
    tiles = min(max(count, batch / height + count / 4), batch)
    each = 8000 + height * size * (1.4 + size * 0.7 * MULTIPLY_ADD) + size**2 * 0.15
    return _sorting(count, batch) + each * tiles / batch
