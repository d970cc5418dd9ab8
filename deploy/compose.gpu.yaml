# One worker on one NVIDIA GPU: docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up
services:
  worker:
    build:
      args: {DEVICE: cuda}
    environment:
      UFAFORMER_DEVICE: cuda  # a missing GPU is then an error, not a slow worker
      UFAFORMER_PROCESSES: ${PROCESSES:-1}
    deploy:
      replicas: 1
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
