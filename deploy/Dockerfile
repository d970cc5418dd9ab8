# From the repository's root: docker build -f deploy/Dockerfile --build-arg DEVICE=cpu -t ufaformer:cpu .
FROM python:3.11-slim

# cuda or cpu. PyTorch's wheels carry the CUDA libraries, so both have the same base.
ARG DEVICE=cuda

# torch.compile builds Triton's launchers when the worker starts.
RUN case "$DEVICE" in \
      cuda) apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/* ;; \
      cpu) ;; \
      *) echo "DEVICE must be cuda or cpu" >&2; exit 1 ;; \
    esac \
 && useradd --uid 10001 --user-group --create-home --home-dir /cache ufaformer \
 && pip install --no-cache-dir uv

# Separated by commas. Add heif for HEIC photos.
ARG EXTRAS=train

# The dependencies are gigabytes, so they have a layer that a change of code leaves alone.
RUN --mount=source=pyproject.toml,target=/src/pyproject.toml \
    if [ "$DEVICE" = cpu ]; then export UV_TORCH_BACKEND=cpu; fi \
 && uv pip install --system --no-cache --compile-bytecode --requirements /src/pyproject.toml \
      $(for extra in $(echo "$EXTRAS" | tr , ' '); do echo "--extra=$extra"; done)
RUN --mount=target=/src pip install --no-cache-dir --no-deps /src

# The worker writes only to /cache and /tmp, so the rest can be read-only.
ENV HOME=/cache XDG_CACHE_HOME=/cache TORCHINDUCTOR_CACHE_DIR=/cache/inductor TMPDIR=/tmp
USER 10001:10001
ENTRYPOINT ["ufaformer"]
CMD ["run"]
