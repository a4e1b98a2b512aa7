"""One module for each way to restore an image."""
