# What the three services share. The kustomization's target overrides this kind and name.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Time for the last checkpoint.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: dqn
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          ports:
            - { name: metrics, containerPort: 9101 }
          # The kubelet has no certificate, so the probes run inside and ask over loopback.
          startupProbe:
            exec: { command: [probe, live] }
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          livenessProbe:
            exec: { command: [probe, live] }
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            exec: { command: [probe, ready] }
            timeoutSeconds: 10
          volumeMounts:
            - { name: tls, mountPath: /tls, readOnly: true }
      volumes:
        - name: tls
          # Mode 0440: the pod's group reads the key.
          secret: { secretName: tls, defaultMode: 288 }
