# A Roost cluster on Kubernetes, with the KubeRay operator. See docs/deploying.md.
# Build deploy/Dockerfile, and put its name in place of ROOST_IMAGE. The secret `roost` holds
# RAY_AUTH_TOKEN, ROOST_SECRET_KEY and ROOST_REDIS_URL.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: roost
  annotations:
    ray.io/overwrite-container-cmd: "true"
spec:
  rayVersion: 2.61.0
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
          - name: head
            image: ROOST_IMAGE
            command: [tini, --, roost, node, start, --foreground, --head]
            envFrom: [{secretRef: {name: roost}}]
            # KubeRay's own probes ask Ray's dashboard, which does not run.
            startupProbe: {tcpSocket: {port: 6379}, periodSeconds: 2, failureThreshold: 90}
            readinessProbe: {tcpSocket: {port: 6379}}
            livenessProbe: {tcpSocket: {port: 6379}, failureThreshold: 12}
            resources:
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 2
      minReplicas: 1
      maxReplicas: 20
      rayStartParams: {}
      template:
        metadata:
          labels: {app: roost}
        spec:
          containers:
            - name: worker
              image: ROOST_IMAGE
              command: [tini, --, roost, node, start, --foreground, --join, roost-head-svc]
              envFrom: [{secretRef: {name: roost}}]
              readinessProbe: {httpGet: {path: /healthz, port: 8787}, periodSeconds: 2}
              # The node starts its own parts again, so it lives for as long as it runs.
              livenessProbe: {exec: {command: ["true"]}}
              resources:
                limits: {cpu: "4", memory: 16Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: roost
spec:
  selector: {app: roost}
  ports:
    - {name: http, port: 80, targetPort: 8787}
