"""A large log on an accelerator: its episodes as padded matrices, and compiled passes over them."""
