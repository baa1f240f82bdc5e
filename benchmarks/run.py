"""Run gaborflow and its peers in turn on the same input, check that they agree, and print the ratios.

    python benchmarks/run.py [NAME ...]

Without names it runs all but the large ones. Work goes in a temporary folder, which TMPDIR places.
"""

import os
import sys
import tempfile
from pathlib import Path

# Measure the BLAS kernel that the processor would get by itself, for gaborflow and its peers alike.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # as the command line sets it


def main() -> None:
    import accuracy
    import cleaning
    import commands
    import entry_points
    import index
    import kernels
    import nights
    import outside
    import photographs
    import remote
    import scale
    import service
    import simulations
    import strangers
    from measure import hardware

    usual = [
        kernels.bank,
        kernels.decode,
        kernels.pca,
        kernels.search,
        kernels.fits,
        commands.train,
        photographs.latency,
        commands.prefect,
        commands.startup,
        commands.evaluate,
    ]
    large = [
        accuracy.default,
        accuracy.methods,
        photographs.gallery,
        photographs.pairs,
        photographs.resnet,
        outside.outside_view,
        strangers.small,
        strangers.enrolled,
        strangers.promises,
        strangers.odd,
        strangers.other_recipes,
        nights.bad_nights,
        nights.good_nights,
        nights.ordinary_nights,
        cleaning.wrong_labels,
        cleaning.other_faults,
        cleaning.groups,
        cleaning.cleaning_cost,
        service.rates,
        service.changes,
        commands.upkeep,
        entry_points.entry_points,
        index.index,
        index.graphs,
        index.lasting,
        index.growth,
        remote.s3,
        scale.workers,
        scale.nightly,
        scale.recipes,
        scale.million,
        simulations.ten_million,
        simulations.hundreds,
    ]
    known = {benchmark.__name__: benchmark for benchmark in usual + large}
    if not set(sys.argv[1:]) <= set(known):
        sys.exit(f"{__doc__}\n" + "\n".join(f"  {name:<17}{benchmark.__doc__}" for name, benchmark in known.items()))
    print(hardware())
    for benchmark in [known[name] for name in sys.argv[1:]] or usual:
        print(f"\n{benchmark.__name__}: {benchmark.__doc__}", flush=True)
        with tempfile.TemporaryDirectory(prefix="gaborflow-benchmark-") as scratch:
            benchmark(Path(scratch))


if __name__ == "__main__":
    main()
