# `nettrace fleet install`, kustomize and the Helm chart all read this file. See docs/agents.md.
# Whoever may exec into these pods is root on every node.
apiVersion: v1
kind: Namespace
metadata:
  name: nettrace
  labels:
    app.kubernetes.io/name: nettrace
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
  annotations:
    # OpenShift would otherwise add its default node selector to the pods.
    openshift.io/node-selector: ""
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nettrace
  namespace: nettrace
  labels:
    app.kubernetes.io/name: nettrace
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nettrace
      app.kubernetes.io/instance: nettrace
  updateStrategy:
    rollingUpdate:
      # A mistake in an update leaves the other half working. `nettrace fleet install` tries each
      # change out first, so in a DaemonSet that it creates this is 100%.
      maxUnavailable: 50%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nettrace
        app.kubernetes.io/instance: nettrace
    spec:
      # It has to start when the pod network, Services and cluster DNS do not work.
      hostNetwork: true
      dnsPolicy: Default
      enableServiceLinks: false
      # Pods' namespaces and the node's files are reached through /proc.
      hostPID: true
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 5
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: localhost/nettrace:dev
          imagePullPolicy: IfNotPresent
          args: [agent, idle]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            # For monitor mode: args: [agent, monitor, --address=$(NODE_IP), --port=9753]
            - name: NODE_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            requests:
              cpu: 5m
              memory: 16Mi
            limits:
              cpu: "1"
              memory: 512Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - SYS_ADMIN # Enter pods' namespaces. It includes BPF and PERFMON.
                - NET_ADMIN # Read rules and conntrack, and trace rules.
                - NET_RAW # Send echoes, and read iptables-legacy tables.
                - SYS_PTRACE # Open other processes' namespaces and roots.
                - SETUID # Make a probe's socket as the pod's user,
                - SETGID # and with its groups.
                - SYSLOG # Name the kernel function that dropped a packet.
                - SYS_RESOURCE # Before Linux 5.11, lift the limit on locked memory for eBPF maps.
            seccompProfile:
              type: RuntimeDefault
            # The runtime's profile denies access to the node's own processes, as does SELinux's.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: journal
              mountPath: /run/nettrace
      volumes:
        # Monitor mode's latest failed journeys.
        - name: journal
          emptyDir:
            medium: Memory
            sizeLimit: 64Mi
