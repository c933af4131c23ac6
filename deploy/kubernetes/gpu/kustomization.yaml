# The base, with a GPU for the learner. The cluster needs NVIDIA's device plugin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: arcade-dqn
resources: [../base]

configMapGenerator:
  - name: run
    behavior: merge
    # Fail if the GPU cannot be used, rather than train slowly on the CPU.
    literals: [DQN_DEVICE=cuda]

patches:
  - target: { kind: Job, name: learner }
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/resources/limits/nvidia.com~1gpu
        value: 1
      - op: add
        path: /spec/template/spec/tolerations
        value: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
