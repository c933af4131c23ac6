apiVersion: v1
kind: Service
metadata:
  name: replay
spec:
  clusterIP: None
  # Peers retry by themselves, and need not wait for a probe.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/component: replay }
  ports:
    - { name: grpc, port: 7001, targetPort: grpc }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: replay
spec:
  serviceName: replay
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/component: replay }
  template:
    metadata:
      labels: { app.kubernetes.io/component: replay }
    spec:
      containers:
        - name: dqn
          image: arcade-dqn
          args: [replay, "--listen=0.0.0.0:7001", --data-dir=/data/replay]
          envFrom:
            - configMapRef: { name: serving }
          ports:
            - { name: grpc, containerPort: 7001 }
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 4Gi }
          volumeMounts:
            - { name: data, mountPath: /data/replay }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
