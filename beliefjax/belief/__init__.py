"""Filtering, smoothing and decoding over batches of histories, with gradients."""

import lazy_loader

# What `__init__.pyi` lists loads on first use, so that importing a policy loads no filter.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
