# `convoy serve` for AMD GPUs, on AMD's image with the HIP runtime and hiprtc.
FROM ubuntu:24.04 AS build
COPY . /source
WORKDIR /source
RUN docker/build.sh

FROM rocm/dev-ubuntu-24.04:6.4.1
RUN apt-get update && \
    apt-get install -y --no-install-recommends libjansson4 libjpeg-turbo8 libpng16-16t64 libprotobuf-c1 libzmq5 && \
    rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/convoy /opt/convoy
ENV PATH=/opt/convoy/bin:$PATH ROCM_PATH=/opt/rocm CONVOY_CACHE_DIR=/var/cache/convoy
ENTRYPOINT ["convoy"]
