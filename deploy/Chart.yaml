# This directory is also the Helm chart. Its templates only adapt the plain manifests beside them.
apiVersion: v2
name: nettrace
description: Agents that follow DNS and Service packets through each node, and say why they were lost
type: application
version: 0.1.0
appVersion: 0.1.0
