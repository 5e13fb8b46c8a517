apiVersion: example.com/v1
kind: Greeting
metadata: {name: ada, labels: {example.com/party: tea}}
spec: {name: Ada}
---
apiVersion: example.com/v1
kind: Greeting
metadata: {name: grace, labels: {example.com/party: tea}}
spec: {name: Grace}
