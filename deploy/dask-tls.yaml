# Dask's configuration for a cluster that speaks TLS only. Point DASK_CONFIG at this file on every host.
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: /run/secrets/tls/ca.pem
      scheduler: &identity
        cert: /run/secrets/tls/cluster.pem
        key: /run/secrets/tls/cluster.key
      worker: *identity
      client: *identity
  # TLS does not cover the HTTP servers, whose default pages show logs and tasks to anyone.
  scheduler:
    http:
      routes: [distributed.http.health]
  worker:
    http:
      routes: [distributed.http.health]
