apiVersion: apps/v1
kind: Deployment
metadata:
  name: slipstream
spec:
  replicas: 2 # one leads; the other serves the API and stands by
  strategy:
    type: Recreate # a new release migrates the database, so no older server may still run
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: slipstream
      app.kubernetes.io/component: server
  template:
    metadata:
      labels: *labels
    spec:
      serviceAccountName: slipstream
      enableServiceLinks: false # or the Service would set SLIPSTREAM_PORT to a URL
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: server
          image: slipstream
          ports:
            - {name: http, containerPort: 8080}
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: SLIPSTREAM_EXECUTOR, value: kubernetes}
            - {name: SLIPSTREAM_SERVER_URL, value: "http://slipstream-tasks.$(POD_NAMESPACE).svc:8080"}
            - {name: SLIPSTREAM_POD_TEMPLATE, value: /etc/slipstream/pod-template.yaml}
            # Running tasks outlast a rollout that takes less than 90 s.
            - {name: SLIPSTREAM_LEASE_SECONDS, value: "180"}
            - name: SLIPSTREAM_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: slipstream, key: database-url}
            - name: SLIPSTREAM_SECRET_KEY
              valueFrom:
                secretKeyRef: {name: slipstream, key: secret-key}
            - name: SLIPSTREAM_ADMIN_PASSWORD
              valueFrom:
                secretKeyRef: {name: slipstream, key: admin-password}
          startupProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 2
            failureThreshold: 150 # an upgrade migrates the database first
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /data}
            - {name: logs, mountPath: /data/logs}
            - {name: pod-template, mountPath: /etc/slipstream, readOnly: true}
      volumes:
        # Of the home, only the logs are shared. It also holds the supervisor's socket, which no other node can use.
        - name: home
          emptyDir: {}
        - name: logs
          persistentVolumeClaim: {claimName: slipstream-logs}
        - name: pod-template
          configMap: {name: slipstream-pod-template}
---
apiVersion: v1
kind: Service
metadata:
  name: slipstream
spec:
  selector:
    app.kubernetes.io/name: slipstream
    app.kubernetes.io/component: server
  ports:
    - {name: http, port: 8080, targetPort: http}
---
# Tasks' Pods must renew their leases also while /health is 503, as it can be when the leader changes.
apiVersion: v1
kind: Service
metadata:
  name: slipstream-tasks
spec:
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: slipstream
    app.kubernetes.io/component: server
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: slipstream-logs
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: slipstream
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: slipstream
      app.kubernetes.io/component: server
