apiVersion: fleet.example.com/v1
kind: Machine
metadata: {name: north}
spec: {address: north.example.com, ready: true}
---
apiVersion: fleet.example.com/v1
kind: Machine
metadata: {name: south}
spec: {address: south.example.com, ready: false}
