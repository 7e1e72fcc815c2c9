/* One endpoint's verdict on a new flow. */

#pragma once

#include "delivery.h"

struct policy_entry {
    __be16 proxy_port;
    __u8 flags;
};

INLINE bool denies(const struct policy_entry *entry) {
    return entry && entry->flags & 1;
}

#if POLICY_IS_HASHED
INLINE const struct policy_entry *find_entry(__u32 peer, __be16 port, __u8 protocol,
                                             enum direction direction) {
    const struct {
        __u32 peer;
        __be16 port;
        __u8 protocol, is_egress;
    } key = {peer, port, protocol, direction == EGRESS};
    return LOOK_UP(POLICY, &key);
}

/* The first of four keys that is there: bpf/lib/policy.h@3b0ef6a0. */
INLINE const struct policy_entry *deciding_entry(__u32 peer, const struct flow *flow,
                                                 enum direction direction) {
    const struct policy_entry *entry =
        find_entry(peer, flow->destination.port, flow->protocol, direction);
    entry = entry ? entry : find_entry(0, flow->destination.port, flow->protocol, direction);
    entry = entry ? entry : find_entry(peer, 0, 0, direction);
    return entry ? entry : find_entry(0, 0, 0, direction);
}
#else
INLINE const struct policy_entry *find_entry(__u32 peer, const struct flow *flow,
                                             enum direction direction) {
    const struct {
        __u32 prefix, peer;
        __u8 is_egress, protocol;
        __be16 port;
    } key = {64, peer, direction == EGRESS, flow->protocol, flow->destination.port};
    return LOOK_UP(POLICY, &key);
}

/* Of the peer's entry and anyone's, a denial wins, and then a proxy: bpf/lib/policy.h@010e7c21. */
INLINE const struct policy_entry *deciding_entry(__u32 peer, const struct flow *flow,
                                                 enum direction direction) {
    const struct policy_entry *own = find_entry(peer, flow, direction);
    if (denies(own)) {
        return own;
    }
    const struct policy_entry *anyones = find_entry(0, flow, direction);
    return anyones && (!own || denies(anyones) || anyones->proxy_port) ? anyones : own;
}
#endif

INLINE int reason_to_drop(const struct policy_entry *entry) {
    return !entry ? NOT_ALLOWED : denies(entry) ? DENIED : FORWARDED;
}
