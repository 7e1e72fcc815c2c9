/* Packets that are turned into their own answers, and sent back to the pod. IPv4 only. */

#pragma once

#include "delivery.h"

INLINE int send_back(struct __sk_buff *skb) {
    mac_t pod;
    const __u64 own = HOST_SIDE_MAC;
    READ(skb, ETH_ALEN, &pod);
    WRITE(skb, 0, &pod);
    WRITE(skb, ETH_ALEN, (const mac_t *)&own);
    return HELPER(redirect, skb->ifindex, 0);
}

/* The node's end of the veth has no address, so the gateway's is answered for here. */
INLINE int answer_arp(struct __sk_buff *skb) {
    struct party {
        mac_t mac;
        __u8 address[4];
    };
    struct {
        __be16 operation;
        struct party sender, target;
    } arp;
    const int at = ETH_HLEN + 6;
    if (READ(skb, at, &arp) || arp.operation != NETWORK_ORDER(1)) {
        return TC_ACT_OK;
    }
    const __u64 own = HOST_SIDE_MAC;
    const struct party asker = arp.sender;
    arp.operation = NETWORK_ORDER(2);
    arp.sender = arp.target;
    arp.sender.mac = *(const mac_t *)&own;
    arp.target = asker;
    WRITE(skb, at, &arp);
    return send_back(skb);
}

INLINE __u16 checksum(const void *bytes, int length) {
    __u32 sum = HELPER(csum_diff, 0, 0, bytes, length, 0);
    sum = (sum & 0xffff) + (sum >> 16);
    return ~(sum + (sum >> 16));
}

/* The kernel sees no drop, only a packet that changes direction. */
INLINE int answer_port_unreachable(struct __sk_buff *skb, const struct flow *flow) {
    struct {
        struct {
            __u8 version_and_length, class;
            __be16 length;
            __u32 fragment;
            __u8 hop_limit, protocol;
            __u16 checksum;
            __be32 source, destination;
        } ip;
        struct {
            __u8 type, code;
            __u16 checksum;
            __u32 unused, quotation[7];
        } icmp;
    } answer = {
        {0x45, 0, NETWORK_ORDER(sizeof answer), 0, 64, ICMP, 0, flow->destination.address.words[0],
         flow->source.address.words[0]},
        {3, 3},
    };
    READ(skb, ETH_HLEN, &answer.icmp.quotation);
    answer.ip.checksum = checksum(&answer.ip, sizeof answer.ip);
    answer.icmp.checksum = checksum(&answer.icmp, sizeof answer.icmp);
    count(skb, NO_BACKEND, EGRESS, __LINE__);
    HELPER(skb_change_tail, skb, ETH_HLEN + sizeof answer, 0);
    WRITE(skb, ETH_HLEN, &answer);
    return send_back(skb);
}
