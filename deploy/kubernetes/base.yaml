# What cluster.yaml and job.yaml share. They also need the secret sft-dask-tls: see docs/deployment.md.
apiVersion: v1
kind: Namespace
metadata:
  name: sft-dask
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sft-dask-data
  namespace: sft-dask
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sft-dask-private
  namespace: sft-dask
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
    # The operator calls the scheduler's HTTP port before it removes workers, and fails without an answer.
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator
      ports:
        - port: 8787
