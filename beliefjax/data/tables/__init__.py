"""Tables with named columns: delimited text, JSON, workbooks, Parquet, Arrow and data frames.

The entry points are `sources.open_table` and `writing.table_writer`.
"""

import lazy_loader

# The readers that `__init__.pyi` lists load on first use: each needs a library of its own.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
