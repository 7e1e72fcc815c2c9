/* What the programs need of the kernel. Names in capitals that no file defines are settings from
 * datapath.rs. */

#pragma once

#include <linux/bpf.h>
#include <linux/errno.h>
#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <stdbool.h>

#define INLINE static inline __attribute__((always_inline, unused))
#define SECTION(name) __attribute__((section(name)))

/* The maps exist before the compiler runs, so the code holds their descriptors and needs no
 * relocation. */
#define MAP(descriptor)                                                                            \
    ({                                                                                             \
        void *map;                                                                                 \
        asm("ld_pseudo %0 1 %1" : "=r"(map) : "i"(descriptor));                                    \
        map;                                                                                       \
    })

#define HELPER(name, ...) ((long (*)())BPF_FUNC_##name)(__VA_ARGS__)
#define LOOK_UP(descriptor, key) ((void *)HELPER(map_lookup_elem, MAP(descriptor), key))
#define STORE(descriptor, key, value) HELPER(map_update_elem, MAP(descriptor), key, value, BPF_ANY)

#define NETWORK_ORDER(port) __builtin_bswap16(port)

enum { ICMP = 1, TCP = 6, UDP = 17 };

typedef struct {
    __u32 words[IPV6 ? 4 : 1];
} address_t;

typedef struct {
    address_t address;
    __be16 port;
} socket_address_t;
