# One image for the Prefect server, the Dask scheduler and workers, the trainer and the service.
# From the repository's root: docker build -f deploy/Dockerfile -t gaborflow:0.2.0 .
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/gaborflow && /opt/gaborflow/bin/pip install --no-cache-dir "/source[s3]"

FROM python:3.13-slim
COPY --from=build /opt/gaborflow /opt/gaborflow
RUN useradd --uid 10001 --create-home gaborflow
ENV PATH=/opt/gaborflow/bin:$PATH \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    DO_NOT_TRACK=1 \
    PREFECT_UI_STATIC_DIRECTORY=/home/gaborflow/ui
USER 10001
WORKDIR /home/gaborflow
CMD ["gaborflow", "--help"]
