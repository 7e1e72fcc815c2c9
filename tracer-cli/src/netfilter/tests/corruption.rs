use super::{RECORDINGS, decode, packet, records};
use crate::net::{Hook, Protocol};
use crate::netfilter::{Ipvs, Services};

const ROUNDS: usize = 100;

#[test]
fn corrupt_bytes_never_cause_a_panic() {
    let mut random = fastrand::Rng::with_seed(53);
    let packets = [
        packet(Protocol::Udp, "10.244.1.9:9", "10.96.0.10:53"),
        packet(Protocol::Tcp, "[fd00::9]:9", "[fd00:96::20]:80"),
    ];
    for recording in RECORDINGS {
        let intact = records(recording);
        for _ in 0..ROUNDS {
            let mut records = intact.clone();
            for _ in 0..random.usize(1..40) {
                let payload = &mut records[random.usize(..intact.len())].1;
                *payload = corrupted(payload.to_vec(), &mut random).into();
            }
            let rules = decode(records);
            Services::of(&rules, &Ipvs::default());
            for hook in [Hook::Prerouting, Hook::Input, Hook::Forward] {
                packets
                    .iter()
                    .for_each(|packet| drop(rules.walk(hook, packet)));
            }
        }
    }
}

fn corrupted(mut bytes: Vec<u8>, random: &mut fastrand::Rng) -> Vec<u8> {
    let place = random.usize(..=bytes.len());
    match (random.u8(..40), bytes.get_mut(place)) {
        (0, _) | (_, None) => bytes.truncate(place),
        (1..10, Some(byte)) => *byte = 0,
        (10..20, Some(byte)) => *byte = 0xff,
        (20..30, Some(byte)) => *byte ^= 1 << random.u8(..8),
        (_, Some(byte)) => *byte = random.u8(..),
    }
    bytes
}
