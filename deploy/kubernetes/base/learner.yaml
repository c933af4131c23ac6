apiVersion: v1
kind: Service
metadata:
  name: learner
spec:
  clusterIP: None
  # Peers retry by themselves, and need not wait for a probe.
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/component: learner }
  ports:
    - { name: grpc, port: 7002, targetPort: grpc }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 10Gi }
---
# A Job, so that a finished run gives its GPU back.
apiVersion: batch/v1
kind: Job
metadata:
  name: learner
spec:
  # Every pre-emption counts as a failure, and the next pod resumes.
  backoffLimit: 1000000
  # The old pod holds the run directory until it has written its checkpoint.
  podReplacementPolicy: Failed
  template:
    metadata:
      labels: { app.kubernetes.io/component: learner }
    spec:
      restartPolicy: OnFailure
      containers:
        - name: dqn
          image: arcade-dqn
          command: [learner-from-env]
          args: ["--listen=0.0.0.0:7002", "--replay=replay:7001"]
          envFrom:
            - configMapRef: { name: serving }
            - configMapRef: { name: run }
          ports:
            - { name: grpc, containerPort: 7002 }
          resources:
            requests: { cpu: "4", memory: 8Gi }
            limits: { memory: 8Gi }
          volumeMounts:
            - { name: runs, mountPath: /data/runs }
      volumes:
        - name: runs
          persistentVolumeClaim: { claimName: runs }
