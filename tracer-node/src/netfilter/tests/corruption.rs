use super::{RECORDINGS, records};
use crate::netfilter::recording::exercise;

const ROUNDS: usize = 100;

#[test]
fn corrupt_bytes_never_cause_a_panic() {
    let mut random = fastrand::Rng::with_seed(53);
    for recording in RECORDINGS {
        let intact = records(recording);
        for _ in 0..ROUNDS {
            let mut records = intact.clone();
            for _ in 0..random.usize(1..40) {
                let payload = &mut records[random.usize(..intact.len())].1;
                *payload = corrupted(payload.to_vec(), &mut random).into();
            }
            exercise(records);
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
