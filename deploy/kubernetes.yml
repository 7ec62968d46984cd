# Needs the ConfigMap wakeloop-app and the Secret wakeloop: see docs/deploy.md.
# A StatefulSet gives each daemon its own volume back, with the webhooks that it has spooled.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: wakeloop
spec:
  serviceName: wakeloop-pods
  replicas: 2
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {app.kubernetes.io/name: wakeloop}
  template:
    metadata:
      labels: {app.kubernetes.io/name: wakeloop}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8700"
    spec:
      terminationGracePeriodSeconds: 45 # 5 s before SIGTERM, then a drain of up to 25 s
      automountServiceAccountToken: false
      enableServiceLinks: false # they would set WAKELOOP_PORT to the Service's tcp:// address
      # An app with a workspace needs more: see "Deployment" in docs/workspace.md.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: wakeloop}
      containers:
        - name: wakeloop
          image: wakeloop:0.1.0 # built from deploy/Dockerfile, and pushed to your registry
          ports:
            - {name: http, containerPort: 8700}
          envFrom:
            - secretRef: {name: wakeloop}
          # Named so that a pod cannot start without them, and make a store or secrets of its own.
          env:
            - name: WAKELOOP_REDIS_URL
              valueFrom:
                secretKeyRef: {name: wakeloop, key: WAKELOOP_REDIS_URL}
            - name: WAKELOOP_TOKEN
              valueFrom:
                secretKeyRef: {name: wakeloop, key: WAKELOOP_TOKEN}
            - name: WAKELOOP_NOTIFY_SECRET
              valueFrom:
                secretKeyRef: {name: wakeloop, key: WAKELOOP_NOTIFY_SECRET}
            - name: WAKELOOP_ARCHIVE # s3://BUCKET/PREFIX, since /data is one pod's own
              valueFrom:
                secretKeyRef: {name: wakeloop, key: WAKELOOP_ARCHIVE}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Not /readyz: that fails on every pod while Redis is down, and the Service would then
          # refuse the webhooks that the daemons can spool.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop: # until the Service has stopped sending requests here
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: app, mountPath: /app, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: app
          configMap: {name: wakeloop-app}
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: wakeloop
spec:
  selector: {app.kubernetes.io/name: wakeloop}
  ports:
    - {name: http, port: 8700, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: wakeloop-pods
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: wakeloop}
  ports:
    - {name: http, port: 8700, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wakeloop
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: wakeloop}
