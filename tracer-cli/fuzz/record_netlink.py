#!/usr/bin/env python3
"""Record the kernel's messages as seeds, in a namespace of its own: sudo ./record_netlink.py"""

import ctypes
import socket
import struct
import subprocess
from pathlib import Path

CLONE_NEWNET = 0x40000000
ROUTE, XFRM, NETFILTER = 0, 6, 12
TRACE_GROUP = 1 << 8
SETUP = """
ip link set lo up
ip link add br0 up type bridge
ip link add veth0 up master br0 type veth peer veth1
ip link add vx0 up type vxlan id 1 dstport 8472 local 10.0.0.1
ip address add 10.0.0.1/24 dev br0
ip address add fd00::1/64 dev br0 nodad
ip route add 10.1.0.0/16 nexthop via 10.0.0.2 nexthop via 10.0.0.3
ip route add 10.2.0.0/16 via inet6 fd00::2 metric 5
ip route add blackhole fd01::/64 table 300
ip rule add not from 10.0.0.0/8 iif br0 fwmark 1/3 ipproto udp dport 53 uidrange 1-9 goto 32766
ip rule add to 10.1.0.0/16 lookup 300 suppress_prefixlength 0
ip neighbour add 10.0.0.2 lladdr 02:00:00:00:00:02 dev br0
tc qdisc add dev veth0 clsact
tc filter add dev veth0 ingress bpf bytecode '1,6 0 0 0'
ip xfrm policy add src 10.0.0.0/24 dst 10.1.0.0/16 dir out mark 1 \
    tmpl src 10.0.0.1 dst 10.0.0.2 proto esp mode tunnel
ipset create nets hash:net,port
ipset add nets 10.0.0.0/8,udp:53 nomatch
ipset create all list:set
ipset add all nets
nft 'table ip t { chain b { ct state new accept; }
    chain a { type filter hook output priority 0; meta nftrace set 1 jump b; }; }'
"""


def save(name: str, data: bytes) -> None:
    (Path(__file__).parent / "seeds/netlink" / name).write_bytes(data)


def dump(protocol: int, kind: int, request: bytes) -> bytes:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as link:
        link.send(struct.pack("IHHII", 16 + len(request), kind, 0x301, 0, 0) + request)
        return link.recv(1 << 16)


def ipset(name: bytes) -> bytes:
    return dump(NETFILTER, 0x607, bytes(4) + struct.pack("HHB3xHH8s", 5, 1, 6, 12, 2, name))


if ctypes.CDLL(None).unshare(CLONE_NEWNET):
    raise OSError("unshare")
subprocess.run(["sh", "-ec", SETUP], check=True)
with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETFILTER) as traces:
    traces.bind((0, TRACE_GROUP))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
        client.sendto(b"", ("10.0.0.2", 53))
    save("trace", traces.recv(1 << 16) + traces.recv(1 << 16))
for device in ("br0", "veth0", "vx0"):
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, ROUTE) as route:
        route.send(struct.pack("IHHII4xI8x", 32, 18, 1, 0, 0, socket.if_nametoindex(device)))
        save(device, route.recv(1 << 16))
for table, number in {"addresses": 22, "routes": 26, "neighbours": 30, "rules": 34, "tables": 66}.items():
    save(table, dump(ROUTE, number, bytes(12)))
save("filters", dump(ROUTE, 46, struct.pack("5I", 0, socket.if_nametoindex("veth0"), 0, 0xFFFFFFF2, 0)))
save("ipsec", dump(XFRM, 21, b""))
save("conntrack", dump(NETFILTER, 0x101, bytes(4)))
save("ipset", ipset(b"nets"))
save("ipset-list", ipset(b"all"))
