# NVIDIA's server, with the pipeline that its Python back end runs. The pins hold NumPy below 2.
FROM nvcr.io/nvidia/tritonserver:24.12-py3
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv && \
    rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/venv && \
    /opt/venv/bin/pip install --no-cache-dir --constraint constraints.txt ".[pipeline]"
COPY deploy/triton /opt/onbrief/triton
# torch asks for the user's name.
RUN useradd --uid 10001 --no-log-init onbrief
# The back end takes its packages from the first python on the PATH.
ENV PATH=/opt/venv/bin:$PATH
USER 10001
