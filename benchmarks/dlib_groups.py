"""dlib's clustering, Chinese whispers, of what dlib_vectors.py printed. Run it with a Python that has dlib.

It prints each picture's group, for several cuts. dlib's own example cuts at 0.5. A picture with no face stays alone.
"""

import json
import sys
from pathlib import Path

import dlib

vectors = [dlib.vector(each) for each in json.loads(Path(sys.argv[1]).read_text())["vectors"]]
print(json.dumps({cut: dlib.chinese_whispers_clustering(vectors, cut) for cut in (0.4, 0.45, 0.5, 0.55, 0.6)}))
