# Two replicas behind the gateway. See docs/deploy.md. Push both images, name them below, and then:
#   kubectl create secret generic slotwise --from-literal=api-key=$(openssl rand -hex 24)
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: StatefulSet  # each replica keeps its name, its model and its disk cache
metadata:
  name: slotwise
spec:
  replicas: 2  # list each under the gateway's --worker-urls
  serviceName: slotwise-replicas
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: slotwise}
  template:
    metadata:
      labels: {app: slotwise}
    spec:
      terminationGracePeriodSeconds: 45  # --shutdown-timeout, and time to save the cache
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: slotwise
          image: registry.example.com/slotwise:0.1.0
          args: [-hf, HuggingFaceTB/SmolLM2-360M-Instruct, --alias, slotwise, --metrics, --log-jsonl,
                 --cache-dir, /models/prefixes]
          env:
            - name: LLAMA_API_KEY
              valueFrom:
                secretKeyRef: {name: slotwise, key: api-key}
          ports:
            - {name: http, containerPort: 9931}
          resources:
            limits: {cpu: "4", memory: 4Gi}  # for the CUDA image, add nvidia.com/gpu: 1
          startupProbe:  # the first start downloads the model
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
  volumeClaimTemplates:
    - metadata:
        name: models
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: slotwise-replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # the gateway checks health itself
  selector: {app: slotwise}
  ports:
    - {name: http, port: 9931}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slotwise-gateway
spec:
  replicas: 1  # it remembers in its own memory which replica holds which prefix
  selector:
    matchLabels: {app: slotwise-gateway}
  template:
    metadata:
      labels: {app: slotwise-gateway}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: registry.example.com/slotwise-gateway:0.1.0
          args:
            - --host=0.0.0.0
            - --port=9930
            - --prometheus-host=0.0.0.0
            - --prometheus-port=29000
            - --api-key=$(SLOTWISE_KEY)
            - --policy=cache_aware
            - --balance-abs-threshold=2
            - --disable-tokenizer-autoload
            - --health-check-interval-secs=2
            - --health-failure-threshold=2
            - --max-payload-size=67108864
            - --worker-urls
            - http://slotwise-0.slotwise-replicas:9931
            - http://slotwise-1.slotwise-replicas:9931
          env:
            - name: SLOTWISE_KEY
              valueFrom:
                secretKeyRef: {name: slotwise, key: api-key}
          ports:
            - {name: http, containerPort: 9930}
            - {name: metrics, containerPort: 29000}
          resources:
            requests: {cpu: 250m}
            limits: {memory: 1Gi}
          readinessProbe:
            httpGet: {path: /readiness, port: http}
          livenessProbe:
            httpGet: {path: /liveness, port: http}
            initialDelaySeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: slotwise
spec:
  selector: {app: slotwise-gateway}
  ports:
    - {name: http, port: 9930}
