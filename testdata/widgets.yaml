apiVersion: example.com/v1
kind: Widget
metadata: {name: anvil, labels: {tier: heavy}}
spec: {color: black, size: 50}
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: bell, labels: {tier: light}}
spec: {color: gold, size: 2}
---
apiVersion: example.com/v1beta1
kind: Widget
metadata: {name: cog, labels: {tier: light}}
spec: {color: black, size: 1}
