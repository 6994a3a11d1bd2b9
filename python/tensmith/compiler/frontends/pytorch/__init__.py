"""The PyTorch frontend. Importing any of its modules imports PyTorch."""
