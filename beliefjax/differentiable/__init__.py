"""Planning at any horizon under `jit`, `vmap` and `grad`, in fixed shapes and on the device."""
