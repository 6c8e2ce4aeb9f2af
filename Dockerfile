# docker build -t slotwise .                                for the CPU
# docker build -t slotwise --build-arg BACKEND=cuda .       for NVIDIA GPUs
# docker build -t slotwise-gateway --target gateway .       smg, to put in front of several replicas
ARG BACKEND=cpu
ARG UBUNTU=24.04
ARG CUDA=12.8.1

# A native build would use the builder's own instructions, and die on an older processor.
FROM ubuntu:${UBUNTU} AS build-cpu
ENV CMAKE_ARGS="-DGGML_NATIVE=OFF"

FROM nvidia/cuda:${CUDA}-devel-ubuntu${UBUNTU} AS build-cuda
# The driver is absent until the container runs.
ENV CMAKE_ARGS="-DGGML_NATIVE=OFF -DGGML_CUDA=ON -DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined"

FROM ubuntu:${UBUNTU} AS base-cpu

FROM nvidia/cuda:${CUDA}-runtime-ubuntu${UBUNTU} AS base-cuda


# hadolint ignore=DL3006
FROM build-${BACKEND} AS build
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential ca-certificates git python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/slotwise
WORKDIR /src
# The engine has a layer of its own, so that a change to the server does not compile it again.
COPY pyproject.toml ./
COPY scripts/engine.py scripts/
ARG EXTRA_CMAKE_ARGS=""
# With SOURCE_DATE_EPOCH set, ggml would leave out even AVX2.
RUN env -u SOURCE_DATE_EPOCH CMAKE_ARGS="$CMAKE_ARGS $EXTRA_CMAKE_ARGS" /opt/slotwise/bin/python scripts/engine.py install
COPY README.md ./
COPY server server
COPY slots slots
COPY webui webui
RUN /opt/slotwise/bin/pip install --no-cache-dir . \
    && test -f /opt/slotwise/lib/python3*/site-packages/slotwise/slots/kernels/library.abi3.so


FROM python:3.12-slim AS gateway
RUN pip install --no-cache-dir smg==1.13.0
USER 10001:10001
EXPOSE 9930
ENTRYPOINT ["python", "-m", "smg.launch_router"]


# hadolint ignore=DL3006
FROM base-${BACKEND} AS server
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgomp1 python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /models slotwise \
    && install -d -o slotwise -g slotwise /models
COPY --from=build /opt/slotwise /opt/slotwise
COPY deploy/healthcheck.py /opt/slotwise/
ENV PATH=/opt/slotwise/bin:$PATH \
    LLAMA_ARG_HOST=0.0.0.0 \
    LLAMA_ARG_PORT=9931 \
    HF_HOME=/models/huggingface \
    SLOTWISE_CACHE=/models/slotwise
USER 10001:10001
WORKDIR /models
VOLUME /models
EXPOSE 9931
# The first start downloads the model.
HEALTHCHECK --interval=15s --timeout=5s --start-period=30m CMD ["python", "/opt/slotwise/healthcheck.py"]
ENTRYPOINT ["slotwise"]
