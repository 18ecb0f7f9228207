"""Many numbers as text, which Arrow writes far faster than Python does."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Float


def rows_as_text(rows: Float[np.ndarray, "row column"]) -> list[str]:
    """Each row's numbers, with every digit."""
    # Adding zero turns −0 into 0.
    cells = pa.array(rows.ravel() + 0.0).cast(pa.string())
    lists = pa.ListArray.from_arrays(np.arange(0, rows.size + 1, rows.shape[1]), cells)
    return pc.binary_join(lists, " ").to_pylist()
