/* One pod's two programs. Only TCP and UDP are put to its policy. */

#include "answers.h"
#include "connections.h"
#include "policy.h"
#include "services.h"

/* bpf/lib/common.h@f3dd25f6 */
enum { MARK_TO_PROXY = 0x200 };

/* False if there is no backend. A connection keeps the one that it started with. */
INLINE bool translate(struct __sk_buff *skb, struct flow *flow, const struct service *service) {
    const struct connection *known = connection_of_request(flow, TO_SERVICE);
    const __u32 id = known ? known->backend_id
                           : choose_backend(&flow->destination, flow->protocol, service->count,
                                            HELPER(get_prandom_u32));
    const socket_address_t *backend = find_backend(id);
    if (!backend || !service->count) {
        return false;
    }
    track(flow, TO_SERVICE, service->id, id);
    rewrite(skb, flow, &flow->destination, backend);
    return true;
}

INLINE int forward(struct __sk_buff *skb, const struct flow *flow, __u32 peer) {
    count(skb, FORWARDED, EGRESS, __LINE__);
    const struct endpoint *receiver = find_endpoint(&flow->destination.address);
    if (receiver && !(receiver->flags & IS_HOST)) {
        return deliver(skb, receiver, IDENTITY, EGRESS, HOST_ROUTING);
    }
    /* What leaves the cluster needs the stack's masquerade. */
    if (HOST_ROUTING && !receiver && peer != WORLD) {
        count_hop(skb);
        return HELPER(redirect_neigh, UPLINK, 0, 0, 0);
    }
    return TC_ACT_OK;
}

SECTION("from_container") int cil_from_container(struct __sk_buff *skb) {
    if (!IPV6 && skb->protocol == NETWORK_ORDER(ETH_P_ARP)) {
        return answer_arp(skb);
    }
    struct flow flow;
    if (!read_flow(skb, &flow)) {
        return DROP(skb, UNKNOWN_L3, IDENTITY, 0, 0, EGRESS);
    }
    const struct service *service =
        SOCKETS_IN_PODS ? 0 : find_service(&flow.destination, flow.protocol);
    const __be16 service_id = service ? service->id : 0;
    if (service && !translate(skb, &flow, service)) {
        return REJECTS_BY_ICMP ? answer_port_unreachable(skb, &flow)
                               : DROP(skb, NO_BACKEND, IDENTITY, 0, 0, EGRESS);
    }
    const __u32 peer = identity_of(&flow.destination.address);
    if (has_ports(&flow) && !connection_of_reply(&flow, OPENED_THERE)) {
        const struct policy_entry *entry = deciding_entry(peer, &flow, EGRESS);
        if (!entry || denies(entry)) {
            return DROP(skb, reason_to_drop(entry), IDENTITY, peer, 0, EGRESS);
        }
        track(&flow, OPENED_HERE, service_id, 0);
        if (entry->proxy_port) {
            skb->mark = MARK_TO_PROXY | (__u32)entry->proxy_port << 16;
            return TC_ACT_OK;
        }
    }
    return forward(skb, &flow, peer);
}

/* Reached only by a tail call, from whichever hook has a packet for this pod. */
SECTION("policy") int to_container(struct __sk_buff *skb) {
    const __u32 sender = skb->cb[SENDER_IDENTITY];
    struct flow flow;
    read_flow(skb, &flow);
    const struct connection *opened_here = connection_of_reply(&flow, OPENED_HERE);
    if (opened_here) {
        const socket_address_t *frontend = LOOK_UP(REVERSE_NAT, &opened_here->service_id);
        if (frontend) {
            rewrite(skb, &flow, &flow.source, frontend);
        }
    } else if (has_ports(&flow)) {
        const int reason = reason_to_drop(deciding_entry(sender, &flow, INGRESS));
        if (reason != FORWARDED) {
            return DROP(skb, reason, sender, IDENTITY, ENDPOINT_ID, INGRESS);
        }
        track(&flow, OPENED_THERE, 0, 0);
    }
    count(skb, FORWARDED, INGRESS, __LINE__);
    return skb->cb[MAY_SKIP_THE_QUEUE] ? HELPER(redirect_peer, IFINDEX, 0)
                                       : HELPER(redirect, IFINDEX, 0);
}
