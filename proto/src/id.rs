//! Random identifiers.

use std::time::{SystemTime, UNIX_EPOCH};

use rustix::{
    io::retry_on_intr,
    rand::{GetRandomFlags, getrandom},
};

/// A random number that clones of one VM snapshot do not share.
pub fn random_u64() -> u64 {
    random() as u64
}

/// A new id: 20 hexadecimal digits.
pub fn random_id() -> String {
    format!("{:020x}", random() & ((1 << 80) - 1))
}

/// Keeps no state in this process. The clock is mixed in for clones whose kernels have not been
/// reseeded yet.
fn random() -> u128 {
    let mut bytes = [0; 16];
    retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .expect("the kernel provides random bytes");
    let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().subsec_nanos();
    u128::from_ne_bytes(bytes) ^ u128::from(nanos)
}
