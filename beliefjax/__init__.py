"""Exact filtering and planning over many histories with hidden state, in JAX."""

import lazy_loader

# `__init__.pyi` lists the exports. They load on first use, so that `--help` need not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
