apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
# Check the kernel's settings, which are confine.sh's stand-ins, and never write them.
protectKernelDefaults: true
oomScoreAdj: 0
# The real machine's free space is no reason to evict anything.
evictionHard:
  memory.available: 0%
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
volumePluginDir: /var/lib/kubelet/flex
