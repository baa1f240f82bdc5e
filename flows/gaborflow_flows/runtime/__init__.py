"""Where stages run: Dask's cluster, Prefect's server, and the schedule."""
