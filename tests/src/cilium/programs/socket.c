/* The socket load balancer, which behaves as bpf/bpf_sock.c@30626e72 does. */

#include "services.h"

enum { REJECT, PROCEED };

struct reverse_key {
    __u64 cookie;
    socket_address_t backend;
};

struct reverse_value {
    address_t address;
    __be16 port, service_id;
};

/* The verifier allows only whole words of the context, at fixed offsets. */
#if IPV6
#define EACH_WORD(action)                                                                          \
    action(0, user_ip6[0]) action(1, user_ip6[1]) action(2, user_ip6[2]) action(3, user_ip6[3])
#else
#define EACH_WORD(action) action(0, user_ip4)
#endif
#define READ_WORD(index, field) peer->address.words[index] = call->field;
#define WRITE_WORD(index, field) call->field = address->words[index];

INLINE void read_peer(const volatile struct bpf_sock_addr *call, socket_address_t *peer) {
    EACH_WORD(READ_WORD)
    peer->port = call->user_port;
}

INLINE void write_peer(volatile struct bpf_sock_addr *call, const address_t *address, __be16 port) {
    EACH_WORD(WRITE_WORD)
    call->user_port = port;
}

INLINE void start_key(struct reverse_key *key, struct bpf_sock_addr *call) {
    __builtin_memset(key, 0, sizeof *key);
    key->cookie = HELPER(get_socket_cookie, call);
}

SECTION("to_backend") int connect_or_send(struct bpf_sock_addr *call) {
    const __u32 protocol = call->protocol;
    if ((!SOCKETS_IN_PODS && HELPER(get_netns_cookie, call) != HOST_COOKIE) ||
        (protocol != TCP && protocol != UDP)) {
        return PROCEED;
    }
    socket_address_t frontend;
    read_peer(call, &frontend);
    const struct service *service = find_service(&frontend, protocol);
    if (!service) {
        return PROCEED;
    }
    struct reverse_key key;
    start_key(&key, call);
    const __u32 chance = protocol == TCP ? HELPER(get_prandom_u32) : key.cookie;
    const socket_address_t *backend =
        find_backend(choose_backend(&frontend, protocol, service->count, chance));
    if (!backend) {
        if (SETS_ERRNO) {
            HELPER(set_retval, -EHOSTUNREACH);
        }
        return REJECT;
    }
    key.backend.address = backend->address;
    key.backend.port = backend->port;
    const struct reverse_value original = {frontend.address, frontend.port, service->id};
    STORE(REVERSE_SOCKETS, &key, &original);
    write_peer(call, &backend->address, backend->port);
    return PROCEED;
}

SECTION("to_service") int receive_or_name_peer(struct bpf_sock_addr *call) {
    struct reverse_key key;
    start_key(&key, call);
    read_peer(call, &key.backend);
    const struct reverse_value *original = LOOK_UP(REVERSE_SOCKETS, &key);
    if (original) {
        write_peer(call, &original->address, original->port);
    }
    return PROCEED;
}
