"""Stages on Dask, Prefect flows, the command line and reports.

The jobs are in `gaborflow_flows.jobs`, and the Prefect flows that run them in `gaborflow_flows.flows`.
"""
