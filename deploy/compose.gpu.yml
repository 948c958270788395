# docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up --build
# Needs NVIDIA's driver and Container Toolkit. The sender and the receivers share one GPU.

x-gpu: &gpu
  build:
    target: gpu
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            count: 1
            capabilities: [gpu]

services:
  sender: *gpu
  receiver: *gpu
