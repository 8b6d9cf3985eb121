# A scheduler, two workers and an S3 store on a private network. No port is published.
# docs/deployment.md has the steps.
name: sft-dask

x-credentials: &credentials
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?choose a key for the store}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?choose a secret for the store}

x-dask: &dask
  image: sft-dask
  pull_policy: never
  init: true
  user: ${SFT_DASK_USER:-1000} # the owner of ./certificates and ./data
  working_dir: /data
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    <<: *credentials
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_EC2_METADATA_DISABLED: "true"
    DASK_CONFIG: /etc/sft-dask/dask-tls.yaml
    HOME: /tmp
  volumes: [./data:/data]
  secrets:
    - { source: ca, target: /run/secrets/tls/ca.pem }
    - { source: certificate, target: /run/secrets/tls/cluster.pem }
    - { source: key, target: /run/secrets/tls/cluster.key }

services:
  scheduler:
    <<: *dask
    build: { context: .., dockerfile: deploy/Dockerfile }
    pull_policy: build
    restart: unless-stopped
    command: [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]

  worker:
    <<: *dask
    depends_on: [scheduler, s3]
    restart: unless-stopped
    command:
      [dask, worker, "tls://scheduler:8786", --nthreads, "2", --memory-limit, 3GB,
       --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    deploy:
      replicas: 2
      resources:
        limits: { cpus: "2", memory: 5G } # with room for the driver of a detached job

  # docker compose run --rm cli fit --scheduler tls://scheduler:8786 ...
  cli:
    <<: *dask
    profiles: [cli]
    entrypoint: [sft-dask]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    environment: *credentials
    # Only the S3 port asks for a key, so all but the gateway stays on the container's loopback.
    # The gateway also opens 18333, for its own gRPC: join no other container to this network.
    command:
      [server, -dir=/data, -ip=127.0.0.1, -ip.bind=127.0.0.1, -master.telemetry=false, -volume.max=0,
       -master.volumeSizeLimitMB=1024, -s3, -s3.ip.bind=0.0.0.0, -s3.port=8333, -s3.port.iceberg=0]
    volumes: [objects:/data]

networks:
  default:
    internal: true

volumes:
  objects:

secrets:
  ca: { file: ./certificates/ca.pem }
  certificate: { file: ./certificates/cluster.pem }
  key: { file: ./certificates/cluster.key }
