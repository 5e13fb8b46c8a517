apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: helmreleases.helm.example.com
spec:
  group: helm.example.com
  scope: Namespaced
  names: {plural: helmreleases, kind: HelmRelease}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                chart: {type: string}
                interval: {type: string}
                values: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                phase: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workloads.helm.example.com
spec:
  group: helm.example.com
  scope: Namespaced
  names: {plural: workloads, kind: Workload}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status:
              type: object
              properties:
                readyReplicas: {type: integer}
