apiVersion: apps/v1
kind: Deployment
metadata:
  name: actor
spec:
  # Four of these make the 16 emulators that the quick recipe is tuned for.
  replicas: 4
  selector:
    matchLabels: { app.kubernetes.io/component: actor }
  template:
    metadata:
      labels: { app.kubernetes.io/component: actor }
    spec:
      containers:
        - name: dqn
          image: arcade-dqn
          args: [actor, "--learner=learner:7002", "--replay=replay:7001", --envs=4, --threads=1, --device=cpu]
          envFrom:
            - configMapRef: { name: serving }
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 1Gi }
