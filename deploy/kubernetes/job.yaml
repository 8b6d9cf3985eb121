# One fit on a cluster of its own, which the operator removes when the fit ends.
# Replace the image with your build of deploy/Dockerfile, and put run.toml and its data on the volume.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: sft-fit
  namespace: sft-dask
spec:
  cluster:
    spec:
      scheduler:
        spec:
          automountServiceAccountToken: false
          securityContext: &pod
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            seccompProfile: { type: RuntimeDefault }
          volumes: &volumes
            - { name: data, persistentVolumeClaim: { claimName: sft-dask-data } }
            - { name: tls, secret: { secretName: sft-dask-tls, defaultMode: 0440 } }
          containers:
            - name: scheduler
              image: &image registry.example/sft-dask:0.3.0
              args: [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard, --dashboard-address, ":8787"]
              env: &env
                - { name: DASK_CONFIG, value: /etc/sft-dask/dask-tls.yaml }
                - { name: DASK_SCHEDULER_ADDRESS, value: "tls://sft-fit-scheduler:8786" }
              ports:
                - { name: tcp-comm, containerPort: 8786, protocol: TCP }
                - { name: http-dashboard, containerPort: 8787, protocol: TCP }
              readinessProbe:
                httpGet: { port: http-dashboard, path: /health }
              resources:
                requests: { cpu: "1", memory: 4Gi }
                limits: { memory: 4Gi }
              envFrom: &credentials
                - secretRef: { name: sft-dask-s3, optional: true }
              volumeMounts: &mounts
                - { name: data, mountPath: /data }
                - { name: tls, mountPath: /run/secrets/tls, readOnly: true }
              securityContext: &container
                allowPrivilegeEscalation: false
                capabilities: { drop: [ALL] }
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: sft-fit
            dask.org/component: scheduler
          ports:
            - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
            - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
      worker:
        replicas: 4
        spec:
          automountServiceAccountToken: false
          securityContext: *pod
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              args:
                [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "2", --memory-limit, 7GiB,
                 --no-dashboard, --dashboard-address, "127.0.0.1:0"]
              env: *env
              resources:
                requests: { cpu: "2", memory: 8Gi }
                limits: { memory: 8Gi }
              envFrom: *credentials
              volumeMounts: *mounts
              securityContext: *container
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: *pod
      volumes: *volumes
      # The operator starts this pod at once, and a fit is planned for the workers that it finds.
      initContainers:
        - name: wait-for-workers
          image: *image
          args: [python, -c, "from distributed import Client; Client(timeout=600).wait_for_workers(4, 1800)"]
          env: *env
          volumeMounts: *mounts
          securityContext: *container
      containers:
        - name: fit
          image: *image
          args: [sft-dask, fit, --config, /data/run.toml, --scheduler, $(DASK_SCHEDULER_ADDRESS)]
          env: *env
          resources:
            requests: { cpu: "2", memory: 8Gi }
            limits: { memory: 8Gi }
          envFrom: *credentials
          volumeMounts: *mounts
          securityContext: *container
