# scripts/dqn keygen deploy/kubernetes/base/tls && kubectl apply -k deploy/kubernetes/base
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: arcade-dqn
resources: [namespace.yaml, replay.yaml, learner.yaml, actor.yaml]

images:
  - name: arcade-dqn
    newName: registry.example.com/arcade-dqn
    newTag: 0.1.0

configMapGenerator:
  # The variables of compose.yaml's learner work here too.
  - name: run
    literals: [DQN_GAME=pong, DQN_RECIPE=quick, DQN_LEARNER_THREADS=4]
  - name: serving
    literals: [DQN_TLS=/tls, "DQN_METRICS=127.0.0.1:9100,0.0.0.0:9101", DQN_LOG_FORMAT=json]

secretGenerator:
  - name: tls
    files: [tls/ca.pem, tls/cert.pem, tls/key.pem]

patches:
  - path: every-pod.yaml
    target: { kind: Deployment|StatefulSet|Job }
