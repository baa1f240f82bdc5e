"""From a picture to its faces: decoding, finding and aligning."""
