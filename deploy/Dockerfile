# From the root of the repository: docker build -f deploy/Dockerfile -t sft-dask .
FROM python:3.12-slim AS build
COPY pyproject.toml README.md /source/
COPY sft_dask /source/sft_dask
RUN python -m venv /opt/sft-dask && /opt/sft-dask/bin/pip install --no-cache-dir "/source[s3,hdf5]"

FROM python:3.12-slim
COPY --from=build /opt/sft-dask /opt/sft-dask
COPY deploy/dask-tls.yaml /etc/sft-dask/dask-tls.yaml
RUN useradd --uid 1000 --create-home sft
ENV PATH=/opt/sft-dask/bin:$PATH
USER 1000
WORKDIR /home/sft
CMD ["sft-dask", "--help"]
