"""Trains, fine-tunes and exports the network. It needs PyTorch; nothing else does."""
