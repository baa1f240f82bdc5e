"""From a face's frames to its feature vector: the Gabor bank, pooling and registration."""
