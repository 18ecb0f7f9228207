"""Bytes to and from models, logs and policies."""

import lazy_loader

# What `__init__.pyi` lists loads on first use, so that a command imports only the formats it meets.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
