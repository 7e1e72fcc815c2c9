/* The ways to a pod from the node's own stack, and from its uplink. */

#include "delivery.h"

SECTION("from_host") int cil_from_host(struct __sk_buff *skb) {
    struct flow flow;
    if (!read_flow(skb, &flow)) {
        return TC_ACT_OK;
    }
    const __u32 sender = identity_of(&flow.source.address);
    const struct endpoint *receiver = find_endpoint(&flow.destination.address);
    if (receiver) {
        return deliver(skb, receiver, sender, INGRESS, false);
    }
    return has_ports(&flow) ? DROP(skb, UNROUTABLE, sender, 0, 0, INGRESS) : TC_ACT_OK;
}

SECTION("from_netdev") int cil_from_netdev(struct __sk_buff *skb) {
    struct flow flow;
    if (!HOST_ROUTING || !read_flow(skb, &flow)) {
        return TC_ACT_OK;
    }
    const struct endpoint *receiver = find_endpoint(&flow.destination.address);
    if (!receiver || receiver->flags & IS_HOST) {
        return TC_ACT_OK;
    }
    return deliver(skb, receiver, identity_of(&flow.source.address), INGRESS, true);
}
