"""One check of `--verify` in each module. `_torch/__init__.py` lists them."""
