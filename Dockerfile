# The one image: the scheduler and the device plugin are subcommands of it.
ARG BASE_IMAGE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE_IMAGE} AS build
COPY . /src
RUN python3 -m venv --without-pip /opt/slicewise \
 && python3 -m pip --python /opt/slicewise/bin/python install --no-cache-dir --constraint /src/constraints.txt /src

FROM ${BASE_IMAGE}
COPY --from=build /opt/slicewise /opt/slicewise
ENV PATH=/opt/slicewise/bin:$PATH PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["slicewise"]
