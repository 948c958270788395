# From the repository's root: docker build -f deploy/Dockerfile --target cpu -t roadcast:cpu .

FROM python:3.12-slim-bookworm AS base
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    ROADCAST_CACHE=/opt/roadcast/downloads

FROM base AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
RUN python -m venv /opt/venv
COPY . /source

FROM build AS build-cpu
RUN pip install "/source[cpu]"

FROM build AS build-gpu
# The extra brings the CUDA and cuDNN that its ONNX Runtime was built for. The driver is the host's.
RUN pip install "/source[gpu]"

FROM build-cpu AS prepared
# 0 leaves out YOLOv8n (AGPL-3.0) and the highway clip.
ARG DOWNLOADS=1
RUN [ "$DOWNLOADS" = 0 ] || python -c \
    "from roadcast.perception.downloads import HIGHWAY_CLIP, YOLOV8N, fetch; fetch(YOLOV8N); fetch(HIGHWAY_CLIP)"
# A short run compiles all that the services use into the cache, and shows that the build works.
RUN ROADCAST_OFFLINE=1 roadcast demo --receivers 1 --frames 3 --deadline-ms 30000 --detector none \
    && chmod -R a+rX /opt/roadcast

FROM base AS service
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp roadcast
COPY --from=prepared /opt/roadcast /opt/roadcast
COPY NOTICE deploy/probe.py /opt/roadcast/
RUN chmod a+r /opt/roadcast/NOTICE /opt/roadcast/probe.py
ENV ROADCAST_OFFLINE=1
# The sender's gRPC and its datagrams, a receiver's gRPC, the live page, and the two services' metrics.
EXPOSE 50051/tcp 50051/udp 50052 50150 50151 50152
ENTRYPOINT ["roadcast"]
CMD ["--help"]

FROM service AS gpu
COPY --from=build-gpu /opt/venv /opt/venv
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility ROADCAST_PROVIDER=cuda
USER 10001:10001

# Last, and so the default.
FROM service AS cpu
COPY --from=build-cpu /opt/venv /opt/venv
USER 10001:10001
