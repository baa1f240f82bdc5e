"""Draw the README's picture from synthetic photographs: python docs/picture.py."""

from pathlib import Path

from matplotlib.figure import Figure

import gaborflow
from gaborflow.faces.decoding import OpenPicture
from gaborflow.synthetic import synthetic_photograph
from gaborflow_flows.report.annotation import annotated

people = [person for person in range(1, 13) for _ in range(5)]
photographs = [synthetic_photograph([person], shot % 5) for shot, person in enumerate(people)]
model = gaborflow.fit(photographs, [f"synthetic-{person:02}" for person in people], detector="cascade")
group = synthetic_photograph([7, 40, 5], shot=9)

figure = Figure(figsize=(9, 2.6), dpi=110, layout="constrained")
training, naming = figure.subfigures(1, 2, width_ratios=[1, 1.55])
for axes, number in zip(training.subplots(2, 3).flat, (30, 31, 32, 20, 21, 22), strict=True):
    axes.imshow(photographs[number], cmap="gray", vmin=0, vmax=255)
    axes.set_axis_off()
training.suptitle("train: a folder for each person")
(axes := naming.subplots()).imshow(annotated(OpenPicture(group), model.identify(group)))
axes.set_axis_off()
naming.suptitle("identify --annotate (synthetic drawings)")
figure.savefig(Path(__file__).with_suffix(".png"))
