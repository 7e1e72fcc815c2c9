//! nettrace follows a pod's packets through a Kubernetes node and says why they were lost.

mod net;
mod netfilter;
mod netlink;
mod node;
