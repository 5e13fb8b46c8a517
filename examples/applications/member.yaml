apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: members
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "applications:tenant"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: blue}]
