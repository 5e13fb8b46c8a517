# The server as an APIService. docs/views-cluster.md has the steps around this file.
apiVersion: v1
kind: Namespace
metadata: {name: applications}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: applications, namespace: applications}
---
# All that the view does at its sources.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "applications:server"}
rules:
  - apiGroups: [helm.example.com]
    resources: [helmreleases]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [helm.example.com]
    resources: [workloads]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "applications:server"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "applications:server"}
subjects: [{kind: ServiceAccount, name: applications, namespace: applications}]
---
# These two let it ask the host about users and their rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "applications:auth-delegator"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects: [{kind: ServiceAccount, name: applications, namespace: applications}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "applications:authentication-reader", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: applications, namespace: applications}]
---
# Bind this to each tenant, for the whole cluster. Bound in one namespace, it also shows all applications there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "applications:tenant"}
rules:
  - apiGroups: [apps.example.com]
    resources: [applications]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: applications, namespace: applications}
spec:
  replicas: 2
  selector: {matchLabels: {app: applications}}
  template:
    metadata: {labels: {app: applications}}
    spec:
      serviceAccountName: applications
      containers:
        - name: applications
          image: example.com/applications
          args:
            - --aggregated
            - --host-kubeconfig=
            - --secure-port=8443
            - --tls-cert-file=/tls/tls.crt
            - --tls-private-key-file=/tls/tls.key
          readinessProbe: {httpGet: {scheme: HTTPS, port: 8443, path: /readyz}}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts: [{name: tls, mountPath: /tls, readOnly: true}]
      volumes: [{name: tls, secret: {secretName: applications-tls}}]
---
apiVersion: v1
kind: Service
metadata: {name: applications, namespace: applications}
spec:
  selector: {app: applications}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.apps.example.com}
spec:
  group: apps.example.com
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 10
  service: {name: applications, namespace: applications}
