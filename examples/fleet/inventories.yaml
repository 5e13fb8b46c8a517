apiVersion: fleet.example.com/v1
kind: Inventory
metadata: {name: north}
spec:
  sandboxes: {build: golang, shell: debian}
---
apiVersion: fleet.example.com/v1
kind: Inventory
metadata: {name: south}
spec:
  sandboxes: {test: golang}
