/* From a Service's address to a backend. The layouts are those of bpf/lib/common.h@f3dd25f6. */

#pragma once

#include "kernel.h"

struct service_key {
    address_t address;
    __be16 port;
    __u16 slot;
    __u8 protocol, scope, padding[2];
};

struct service {
#if SERVICE_VALUE_IS_SHIFTED
    __u32 unknown;
#endif
    __u32 backend_id;
    __u16 count;
    __be16 id;
};

INLINE const struct service *service_slot(const socket_address_t *frontend, __u8 protocol,
                                          __u16 slot) {
    const struct service_key key = {frontend->address, frontend->port, slot,
                                    KEYS_HAVE_PROTOCOL ? protocol : 0};
    return LOOK_UP(SERVICES, &key);
}

INLINE const struct service *find_service(const socket_address_t *frontend, __u8 protocol) {
    const struct service *service = service_slot(frontend, protocol, 0);
    return IGNORES_EMPTY_SERVICES && service && !service->count ? 0 : service;
}

/* Zero, which no backend has, if there is none to choose. */
INLINE __u32 choose_backend(const socket_address_t *frontend, __u8 protocol, __u16 count,
                            __u32 chance) {
    const struct service *slot = count ? service_slot(frontend, protocol, 1 + chance % count) : 0;
    return slot ? slot->backend_id : 0;
}

INLINE const socket_address_t *find_backend(__u32 id) {
    return LOOK_UP(BACKENDS, &id);
}
