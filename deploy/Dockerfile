# The image of all three services. From the repository's root: docker build -f deploy/Dockerfile -t arcade-dqn .
# Both bases must be of one Debian release.
ARG BUILD_IMAGE=rust:1.100-slim-trixie
ARG RUNTIME_IMAGE=debian:trixie-slim

FROM ${BUILD_IMAGE} AS build
SHELL ["/bin/bash", "-euo", "pipefail", "-c"]
# With PyTorch's index of CPU wheels here, pip prefers that build, and the image has no CUDA libraries.
ARG PIP_EXTRA_INDEX_URL
ENV DQN_CACHE=/cache
WORKDIR /src

# The downloads come before the source, so that an edit does not repeat them.
COPY scripts/setup scripts/
COPY scripts/lib/setup.sh scripts/lib/
# The libraries find each other by relative paths, so the wheels' layout is kept.
RUN scripts/setup >/tmp/inputs && source /tmp/inputs \
    && mkdir -p /out/libtorch /out/bin/roms \
    && cp "$ALE_SOURCE"/src/ale/python/roms/*.bin /out/bin/roms \
    && cd "$LIBTORCH/.." \
    && find . -path '*/lib/*.so*' ! -name libtorch_python.so -exec cp --link --parents -t /out/libtorch {} +

COPY . .
RUN scripts/dqn --version && cp target/release/dqn /out/bin

FROM ${RUNTIME_IMAGE} AS runtime
# New volumes take the owner of the directory that they cover.
RUN useradd --uid 10001 --user-group --home-dir /data dqn && install -d -o dqn -g dqn /data /data/runs /data/replay /tls
COPY --from=build /out/libtorch /opt/dqn/libtorch
COPY --from=build /out/bin /opt/dqn/bin
COPY deploy/probe deploy/learner-from-env /opt/dqn/bin/
ENV PATH=/opt/dqn/bin:$PATH LD_LIBRARY_PATH=/opt/dqn/libtorch/torch/lib
USER 10001:10001
WORKDIR /data
ENTRYPOINT ["dqn"]
