"""Blind deconvolution: the blur kernel and the white noise of an image, from the image alone."""
