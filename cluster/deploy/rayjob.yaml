# One run on a Ray cluster of its own, for KubeRay 1.6 or newer. Replace the words in capitals, then:
#   kubectl create secret generic retainrl --from-env-file=secrets.env
#   kubectl apply -f rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: retainrl
spec:
  entrypoint: retainrl train euston cluster.device=cuda out=s3://BUCKET/runs/euston
  # Each retry gets a new cluster, and resumes from out.
  backoffLimit: 5
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  submitterPodTemplate:
    metadata:
      labels: &labels
        app: retainrl
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: &image REGISTRY/retainrl:0.1.0
          securityContext: &security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            limits: {cpu: "1", memory: 1Gi}
  rayClusterSpec:
    rayVersion: "2.61.0"
    # KubeRay makes a token, and gives it to these pods.
    authOptions: {mode: token}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {}
      template:
        metadata:
          labels: *labels
        spec:
          terminationGracePeriodSeconds: 900
          automountServiceAccountToken: false
          securityContext: *pod-security
          containers:
            - name: ray
              image: *image
              securityContext: *security
              envFrom: &secrets
                - secretRef: {name: retainrl, optional: true}
              lifecycle: &save-first
                preStop:
                  exec:
                    command: [python, -m, cluster.deploy.drain]
              resources:
                limits: {cpu: "8", memory: 128Gi}
              volumeMounts: &mounts
                - {name: shm, mountPath: /dev/shm}
                - {name: scratch, mountPath: /tmp}
                - {name: scratch, mountPath: /home/ubuntu/.cache, subPath: cache}
          volumes:
            - name: shm
              emptyDir: {medium: Memory, sizeLimit: 64Gi}
            # Each save of an 8B model writes 107 GiB here, and the driver holds two. Name a class of
            # 1 GB/s or more: at a cloud disk's usual 125 MB/s, a save outlasts the grace period.
            - &scratch
              name: scratch
              ephemeral:
                volumeClaimTemplate:
                  spec:
                    accessModes: [ReadWriteOnce]
                    storageClassName: FAST_STORAGE_CLASS
                    resources:
                      requests: {storage: 500Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          metadata:
            labels: *labels
          spec:
            terminationGracePeriodSeconds: 900
            automountServiceAccountToken: false
            securityContext: *pod-security
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: *image
                securityContext: *security
                envFrom: *secrets
                lifecycle: *save-first
                resources:
                  limits: {cpu: "64", memory: 640Gi, nvidia.com/gpu: 8}
                volumeMounts: *mounts
            volumes:
              # Ray's object store takes 30% of the memory, and NCCL needs room beside it.
              - name: shm
                emptyDir: {medium: Memory, sizeLimit: 256Gi}
              - *scratch
---
# Whoever can use Ray's ports can run code. `kubectl port-forward` does not pass through this policy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: retainrl
spec:
  podSelector:
    matchLabels: {app: retainrl}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: retainrl}
    # The operator asks the dashboard how the job is going. Name the namespace that yours runs in.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: ray-system}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - {protocol: TCP, port: 8265}
