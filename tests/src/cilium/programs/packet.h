/* Reads and rewrites packets. The lab sends neither IP options nor fragments through them. */

#pragma once

#include "kernel.h"

enum {
    PROTOCOL_AT = ETH_HLEN + (IPV6 ? 6 : 9),
    HOP_LIMIT_AT = ETH_HLEN + (IPV6 ? 7 : 8),
    IPV4_CHECKSUM_AT = ETH_HLEN + 10,
    SOURCE_AT = ETH_HLEN + (IPV6 ? 8 : 12),
    DESTINATION_AT = SOURCE_AT + sizeof(address_t),
    PORTS_AT = DESTINATION_AT + sizeof(address_t),
};

#define READ(skb, at, place) HELPER(skb_load_bytes, skb, at, place, sizeof *(place))
#define WRITE(skb, at, value) HELPER(skb_store_bytes, skb, at, value, sizeof *(value), 0)

struct flow {
    socket_address_t source, destination;
    __u8 protocol;
};

INLINE bool has_ports(const struct flow *flow) {
    return flow->protocol == TCP || flow->protocol == UDP;
}

/* False unless the packet is of the lab's IP family. */
INLINE bool read_flow(struct __sk_buff *skb, struct flow *flow) {
    __builtin_memset(flow, 0, sizeof *flow);
    if (skb->protocol != NETWORK_ORDER(IPV6 ? ETH_P_IPV6 : ETH_P_IP)) {
        return false;
    }
    READ(skb, PROTOCOL_AT, &flow->protocol);
    READ(skb, SOURCE_AT, &flow->source.address);
    READ(skb, DESTINATION_AT, &flow->destination.address);
    if (has_ports(flow)) {
        READ(skb, PORTS_AT, &flow->source.port);
        READ(skb, PORTS_AT + 2, &flow->destination.port);
    }
    return true;
}

/* Puts `to` in the place of `end`, which is the flow's source or its destination. */
INLINE void rewrite(struct __sk_buff *skb, const struct flow *flow, socket_address_t *end,
                    const socket_address_t *to) {
    const bool is_source = end == &flow->source;
    const int checksum_at = PORTS_AT + (flow->protocol == TCP ? 16 : 6);
    const int flags = flow->protocol == UDP ? BPF_F_MARK_MANGLED_0 : 0;
    const long change =
        HELPER(csum_diff, &end->address, sizeof(address_t), &to->address, sizeof(address_t), 0);
    if (!IPV6) {
        HELPER(l3_csum_replace, skb, IPV4_CHECKSUM_AT, 0, change, 0);
    }
    HELPER(l4_csum_replace, skb, checksum_at, 0, change, flags | BPF_F_PSEUDO_HDR);
    HELPER(l4_csum_replace, skb, checksum_at, end->port, to->port, flags | sizeof to->port);
    end->address = to->address;
    end->port = to->port;
    WRITE(skb, is_source ? SOURCE_AT : DESTINATION_AT, &end->address);
    WRITE(skb, is_source ? PORTS_AT : PORTS_AT + 2, &end->port);
}

INLINE void count_hop(struct __sk_buff *skb) {
    __u8 before = 0;
    READ(skb, HOP_LIMIT_AT, &before);
    const __u8 after = before - 1;
    WRITE(skb, HOP_LIMIT_AT, &after);
    if (!IPV6) {
        HELPER(l3_csum_replace, skb, IPV4_CHECKSUM_AT, before, after, 2);
    }
}
