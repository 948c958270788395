# docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up --build
# Needs NVIDIA's driver and Container Toolkit. The sender and the receivers share one GPU.

x-gpu: &gpu
  image: roadcast:gpu
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  sender:
    <<: *gpu
    build:
      target: gpu
  receiver: *gpu
  camera:
    image: roadcast:gpu
  page:
    image: roadcast:gpu
