"""The lower bound's `Store` on an accelerator. Tests hold its kernels to `solving.backup`."""
