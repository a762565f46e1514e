# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu  -t quantd .
#   docker build -f docker/Dockerfile --target cuda -t quantd:cuda .
ARG CUDA=13.0
ARG CUDA_UPDATE=1

FROM ubuntu:24.04 AS build-cpu
WORKDIR /src
COPY . .
RUN ./dev bundle && tar -C /opt -xf dist/quantd-*.tar.xz

FROM nvidia/cuda:${CUDA}.${CUDA_UPDATE}-devel-ubuntu24.04 AS build-cuda
WORKDIR /src
COPY . .
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
RUN ./dev bundle && tar -C /opt -xf dist/quantd-*.tar.xz && mkdir /cuda-libraries \
    && ldd build/quantd-cuda.so | awk '$3 ~ "^/usr/local/cuda" {print $3}' \
    | xargs cp -L -t /cuda-libraries

FROM ubuntu:24.04 AS cpu
# Ubuntu keeps only the latest version of a package, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 quantd && install -d -o quantd -g quantd -m 700 /data
COPY --from=build-cpu /opt/quantd /opt/quantd
ENV PATH=/opt/quantd:$PATH QUANTD_DATA=/data QUANTD_HOST=0.0.0.0 QUANTD_PORT=8080
# This image wants no GPU, so one on the host's bus is no reason to refuse the CPU.
ENV NVIDIA_VISIBLE_DEVICES=void
USER 10001
VOLUME /data
EXPOSE 8080
HEALTHCHECK CMD ["sh", "-c", "curl -fsSk \"http${QUANTD_TLS_CERT:+s}://127.0.0.1:$QUANTD_PORT/healthz\" || exit 1"]
ENTRYPOINT ["quantd"]
CMD ["serve"]

# The same image, with the CUDA module and the libraries that it loads.
FROM cpu AS cuda
COPY --from=build-cuda /opt/quantd /opt/quantd
COPY --from=build-cuda /cuda-libraries /usr/local/cuda/lib64
ARG CUDA
# GKE mounts the driver under /usr/local/nvidia. The driver may make its cache before the server's
# first start, so that cannot go in /data/cache: a new data folder must not have that yet.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64:/usr/local/cuda/lib64 \
    CUDA_CACHE_PATH=/data/cuda-cache NVIDIA_REQUIRE_CUDA="cuda>=${CUDA}" \
    NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
