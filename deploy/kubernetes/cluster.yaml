# A standing cluster for the Dask operator. Replace the image with your build of deploy/Dockerfile.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: sft
  namespace: sft-dask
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
            - { name: DASK_SCHEDULER_ADDRESS, value: "tls://sft-scheduler:8786" }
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
        dask.org/cluster-name: sft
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
            [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "2", --memory-limit, 6GiB,
             --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          env: *env
          resources: # with room for the driver of a detached job
            requests: { cpu: "2", memory: 8Gi }
            limits: { memory: 8Gi }
          envFrom: *credentials
          volumeMounts: *mounts
          securityContext: *container
