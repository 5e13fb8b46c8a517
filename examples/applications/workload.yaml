apiVersion: helm.example.com/v1
kind: Workload
metadata:
  name: blog-web
  labels: {helm.example.com/release: app-blog}
status:
  readyReplicas: 2
