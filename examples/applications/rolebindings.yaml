# A stand-in for a cluster's RoleBindings, for "freshet serve" alone. Do not apply it to a cluster.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rolebindings.rbac.authorization.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, a stand-in"}
spec:
  group: rbac.authorization.k8s.io
  scope: Namespaced
  names: {plural: rolebindings, kind: RoleBinding}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
