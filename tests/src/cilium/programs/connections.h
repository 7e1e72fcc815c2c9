/* Cilium's own connection tracking, with the layouts of bpf/lib/common.h@f3dd25f6. Nothing here
 * expires, since a scenario is short. */

#pragma once

#include "packet.h"

enum side { OPENED_HERE, OPENED_THERE, TO_SERVICE = 4 };

struct connection_key {
    address_t client, server;
    __be16 server_port, client_port;
    __u8 protocol, side;
};

struct connection {
    __u64 unused, backend_id, counters[2];
    __u32 lifetime;
    __u16 flags;
    __be16 service_id;
    __u32 reports[4];
};

INLINE struct connection_key key_of(const socket_address_t *client, const socket_address_t *server,
                                    __u8 protocol, enum side side) {
    return (struct connection_key){client->address, server->address, server->port,
                                   client->port,    protocol,        side};
}

INLINE const struct connection *find_connection(const struct connection_key *key) {
    return key->protocol == TCP ? LOOK_UP(TCP_CONNECTIONS, key) : LOOK_UP(OTHER_CONNECTIONS, key);
}

INLINE const struct connection *connection_of_request(const struct flow *flow, enum side side) {
    const struct connection_key key =
        key_of(&flow->source, &flow->destination, flow->protocol, side);
    return find_connection(&key);
}

INLINE const struct connection *connection_of_reply(const struct flow *flow, enum side side) {
    const struct connection_key key =
        key_of(&flow->destination, &flow->source, flow->protocol, side);
    return find_connection(&key);
}

INLINE void track(const struct flow *flow, enum side side, __be16 service_id, __u32 backend_id) {
    const struct connection_key key =
        key_of(&flow->source, &flow->destination, flow->protocol, side);
    const struct connection connection = {.backend_id = backend_id, .service_id = service_id};
    if (flow->protocol == TCP) {
        STORE(TCP_CONNECTIONS, &key, &connection);
    } else {
        STORE(OTHER_CONNECTIONS, &key, &connection);
    }
}
