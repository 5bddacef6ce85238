"""The part for PyTorch. Importing a module of it imports PyTorch."""
