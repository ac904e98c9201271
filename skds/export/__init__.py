"""Handing batches to TensorFlow, Keras and PyTorch, which are imported on first use."""
