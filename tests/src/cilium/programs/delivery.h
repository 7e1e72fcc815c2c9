/* Who an address is, and the two ends of a packet: a local pod, or a drop. */

#pragma once

#include "packet.h"

/* bpf/lib/drop_reasons.h@111fe8bf */
enum {
    FORWARDED,
    NOT_ALLOWED = 133,
    UNKNOWN_L3 = 139,
    UNROUTABLE = 151,
    NO_BACKEND = 158,
    DENIED = 181,
    NOT_READY = 203
};
enum direction { INGRESS = 1, EGRESS };
enum { FAMILY = IPV6 ? 2 : 1, IS_HOST = 1, WORLD = 2 };
/* The words of `cb` that the receiver's policy program is called with. */
enum { SENDER_IDENTITY, MAY_SKIP_THE_QUEUE };

typedef struct {
    __u8 bytes[ETH_ALEN];
} mac_t;

/* bpf/lib/eps.h@057312d1 */
struct endpoint {
    __u32 ifindex;
    __u16 unused, id;
    __u32 flags, padding;
    mac_t mac;
    __u16 mac_padding;
    mac_t node_mac;
};

union padded_address {
    __u32 words[4];
    address_t address;
};

INLINE const struct endpoint *find_endpoint(const address_t *address) {
    struct {
        union padded_address padded;
        __u8 family, padding[3];
    } key = {.family = FAMILY};
    key.padded.address = *address;
    return LOOK_UP(ENDPOINTS, &key);
}

INLINE __u32 identity_of(const address_t *address) {
    struct {
        __u32 prefix;
        __u8 padding[3], family;
        union padded_address padded;
    } key = {.prefix = 32 + 8 * sizeof *address, .family = FAMILY};
    key.padded.address = *address;
    const __u32 *identity = LOOK_UP(IPCACHE, &key);
    return identity ? *identity : WORLD;
}

/* bpf/lib/metrics.h@14289a46. Later releases also put the line and the file in the key. */
INLINE void count(const struct __sk_buff *skb, __u8 reason, enum direction direction, __u16 line) {
    const struct {
        __u8 reason, direction;
        __u16 line;
        __u8 file, padding[3];
    } key = {reason, direction, METRICS_HAVE_LINES ? line : 0, METRICS_HAVE_LINES};
    __u64 *totals = LOOK_UP(METRICS, &key);
    if (totals) {
        totals[0] += 1;
        totals[1] += skb->len;
    } else {
        const __u64 first[2] = {1, skb->len};
        STORE(METRICS, &key, first);
    }
}

/* bpf/lib/drop.h@01ba1fb7 has the code negative, and @25972d8e has it with the file and line. */
INLINE int drop_at(__u16 line, struct __sk_buff *skb, int reason, __u32 source, __u32 destination,
                   __u32 receiver, enum direction direction) {
    if (NOTIFIES_OF_DROPS) {
        volatile __u32 *words = skb->cb;
        words[0] = source;
        words[1] = destination;
        words[2] = CODES_ARE_NEGATIVE ? -reason : reason;
        words[3] = receiver;
        words[4] = TC_ACT_SHOT | (CODES_ARE_NEGATIVE ? 0 : 1 << 8 | line << 16);
    }
    count(skb, reason, direction, line);
    return TC_ACT_SHOT;
}
#define DROP(...) drop_at(__LINE__, __VA_ARGS__)

/* The receiver's policy runs here, in the sender's hook: bpf/lib/local_delivery.h@010e7c21. */
INLINE int deliver(struct __sk_buff *skb, const struct endpoint *receiver, __u32 sender,
                   enum direction direction, bool may_skip_the_queue) {
    count_hop(skb);
    WRITE(skb, 0, &receiver->mac);
    WRITE(skb, ETH_ALEN, &receiver->node_mac);
    skb->cb[SENDER_IDENTITY] = sender;
    skb->cb[MAY_SKIP_THE_QUEUE] = may_skip_the_queue;
    HELPER(tail_call, skb, MAP(POLICY_CALLS), receiver->id);
    return DROP(skb, NOT_READY, sender, 0, 0, direction);
}
