apiVersion: apps.example.com/v1
kind: Application
metadata:
  name: blog
spec:
  chart: wordpress
  replicas: 2
