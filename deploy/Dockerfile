# One image for every role, since a worker that runs other code than the service is refused.
# Build it in the repository's root: docker build --platform linux/amd64 -f deploy/Dockerfile -t urbanloc .
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 libgomp1 tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home urbanloc \
    && install --directory --owner urbanloc /opt/urbanloc

ENV URBANLOC_CACHE=/opt/urbanloc/programs \
    HF_HOME=/opt/urbanloc/huggingface \
    TORCH_HOME=/opt/urbanloc/torch \
    NUMBA_CACHE_DIR=/opt/urbanloc/numba \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_AUTH_MODE=token

# The dependencies come first, so that a change to the code does not download them again.
WORKDIR /usr/src/urbanloc
COPY pyproject.toml ./
RUN mkdir urbanloc && touch urbanloc/__init__.py README.md && pip install --no-cache-dir ".[gpu]"
COPY README.md ./
COPY urbanloc urbanloc
RUN pip install --no-cache-dir --no-deps --force-reinstall .
COPY --chmod=755 deploy/serve-on-node /usr/local/bin/

USER 1000
WORKDIR /home/urbanloc
ARG FETCH=""
RUN urbanloc fetch $FETCH

ENTRYPOINT ["tini", "--"]
CMD ["urbanloc", "--help"]
