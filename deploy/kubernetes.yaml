# Three nodes on a Redis of your own. Push the image and set `image` below; then:
#
#   kubectl create configmap weir --from-file=weir.toml
#   kubectl create secret generic weir --from-literal=redis-url=redis://:PASSWORD@HOST \
#       --from-file=tokens --from-file=admin-tokens
#   kubectl apply -f deploy/kubernetes.yaml
#
# Running nodes pick up changes to the policies and the tokens.
apiVersion: apps/v1
kind: Deployment
metadata: { name: weir }
spec:
  replicas: 3
  selector:
    matchLabels: { app: weir }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app: weir }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8080" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # More than the drain delay and the drain timeout together.
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: weir }
      containers:
        - name: weir
          image: weir:local
          env:
            - { name: WEIR_CONFIG, value: /etc/weir/weir.toml }
            - { name: WEIR_TOKEN_FILE, value: /run/secrets/weir/tokens }
            - { name: WEIR_ADMIN_TOKEN_FILE, value: /run/secrets/weir/admin-tokens }
            # Time for a stopping pod to leave every proxy's list of endpoints.
            - { name: WEIR_DRAIN_DELAY, value: 5s }
            - name: WEIR_REDIS
              valueFrom:
                secretKeyRef: { name: weir, key: redis-url }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: http, containerPort: 8080 }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: http }
          # A node has one thread, so more than one core would go unused. The memory limit leaves
          # room for a flood together with a full `local` fallback.
          resources:
            requests: { cpu: 500m, memory: 64Mi }
            limits: { memory: 512Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          # Whole folders: a file mounted by subPath is never updated.
          volumeMounts:
            - { name: policies, mountPath: /etc/weir, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/weir, readOnly: true }
      volumes:
        - name: policies
          configMap: { name: weir }
        - name: secrets
          secret: { secretName: weir }
---
# It balances connections rather than calls. They spread to new pods within --connection-age.
apiVersion: v1
kind: Service
metadata: { name: weir }
spec:
  selector: { app: weir }
  ports:
    - { name: grpc, port: 50051, targetPort: grpc, appProtocol: kubernetes.io/h2c }
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: weir }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: weir }
