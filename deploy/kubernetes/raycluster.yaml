apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: urbanloc
  annotations:
    # Nodes start through urbanloc's launcher, which runs no dashboard. KubeRay's own probes need that, hence these.
    # Each command also raises the limit on open files, as KubeRay's would.
    ray.io/overwrite-container-cmd: "true"
spec:
  rayVersion: 2.61.0
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
    securityContext: &confined
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
    env:
      - &auth-mode {name: RAY_AUTH_MODE, value: token}
      - &auth-token
        name: RAY_AUTH_TOKEN
        valueFrom:
          secretKeyRef: {name: urbanloc, key: RAY_AUTH_TOKEN}

  # The autoscaler reads `rayStartParams` and `labels`, so keep them equal to each command's options.
  headGroupSpec:
    rayStartParams: {num-cpus: "0", num-gpus: "0"}
    template:
      spec:
        nodeSelector: &x86 {kubernetes.io/arch: amd64}
        securityContext: &unprivileged
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: head
            image: urbanloc
            command: &shell [tini, --, bash, -c]
            args: ['ulimit -n 65536; exec urbanloc cluster head --host "$POD_IP" --cpus 0 --gpus 0']
            env:
              - *auth-mode
              - *auth-token
              - name: POD_IP
                valueFrom:
                  fieldRef: {fieldPath: status.podIP}
            ports:
              - {name: gcs-server, containerPort: 6379}
            resources:
              requests: {cpu: "1", memory: 4Gi}
              limits: {cpu: "2", memory: 4Gi}
            securityContext: *confined
            readinessProbe: &raylet-runs
              exec: {command: [bash, -c, "grep -qsx raylet /proc/[0-9]*/comm"]}
              timeoutSeconds: 5
              failureThreshold: 30
            livenessProbe: *raylet-runs

  workerGroupSpecs:
    - groupName: service
      replicas: 1
      minReplicas: 1
      maxReplicas: 1
      rayStartParams: {num-cpus: "0", num-gpus: "0"}
      template:
        spec:
          nodeSelector: *x86
          securityContext: *unprivileged
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 60
          containers:
            - name: service
              image: urbanloc
              command: *shell
              # Replicas that took a share of a GPU would keep that group from scaling to zero.
              args: ["ulimit -n 65536; exec serve-on-node --host 0.0.0.0 --port 8000 --gpus 0"]
              env: &auth [*auth-mode, *auth-token]
              envFrom: &settings
                - secretRef: {name: urbanloc}
              ports:
                - {name: http, containerPort: 8000}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "4", memory: 8Gi}
              securityContext: *confined
              readinessProbe: # The map, the jobs and the metrics stay online while no replica is up.
                httpGet: {path: "/healthz?replicas=false", port: http}
                timeoutSeconds: 12
              livenessProbe: *raylet-runs

    - groupName: cpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 8
      rayStartParams: {num-cpus: "8", num-gpus: "0"}
      template:
        spec:
          nodeSelector: *x86
          securityContext: *unprivileged
          automountServiceAccountToken: false
          containers:
            - name: worker
              image: urbanloc
              command: *shell
              args: ['ulimit -n 65536; exec urbanloc cluster join "$RAY_ADDRESS" --cpus 8 --gpus 0']
              env: *auth
              envFrom: *settings
              resources:
                requests: {cpu: "8", memory: 24Gi}
                limits: {cpu: "8", memory: 24Gi}
              securityContext: *confined
              readinessProbe: *raylet-runs
              livenessProbe: *raylet-runs

    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {num-cpus: "4", num-gpus: "1"}
      labels: {urbanloc/gpu-work-only: "true"}
      template:
        spec:
          nodeSelector: *x86
          securityContext: *unprivileged
          automountServiceAccountToken: false
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: urbanloc
              command: *shell
              args: ['ulimit -n 65536; exec urbanloc cluster join "$RAY_ADDRESS" --cpus 4 --gpus 1 --gpu-work-only']
              env: *auth
              envFrom: *settings
              resources:
                requests: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "4", memory: 24Gi, nvidia.com/gpu: "1"}
              securityContext: *confined
              readinessProbe: *raylet-runs
              livenessProbe: *raylet-runs
