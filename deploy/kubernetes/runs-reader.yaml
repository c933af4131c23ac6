# A pod from which to copy the runs once the learner has gone; see docs/cluster.md.
apiVersion: v1
kind: Pod
metadata:
  name: runs-reader
  namespace: arcade-dqn
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 0
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    seccompProfile: { type: RuntimeDefault }
  containers:
    - name: reader
      image: debian:trixie-slim
      command: [sleep, 1d]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
      volumeMounts:
        - { name: runs, mountPath: /runs, readOnly: true }
  volumes:
    - name: runs
      persistentVolumeClaim: { claimName: runs }
