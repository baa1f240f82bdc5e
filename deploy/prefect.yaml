# For a Prefect server and process work pool that you already run, with gaborflow installed on its workers:
#   prefect deploy --prefect-file deploy/prefect.yaml --all
name: gaborflow

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /tmp

deployments:
  - name: nightly
    entrypoint: gaborflow_flows.runtime.scheduling.retrain
    parameters:
      job:
        data: { location: "s3://gaborflow/faces" }
        workspace: s3://gaborflow/workspace
        tidy: true
    schedules:
      - cron: "0 3 * * *"
        timezone: UTC
    # No concurrency_limit: a restart of the server would end the run that holds it.
    # The workspace's lock keeps runs apart.
    work_pool:
      name: gaborflow
