//! Random identifiers.

use std::time::{SystemTime, UNIX_EPOCH};

/// A random number that clones of one VM snapshot do not share.
///
/// It keeps no state in this process. The clock is mixed in for clones whose kernels have not been
/// reseeded yet.
pub fn random_u64() -> u64 {
    let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().subsec_nanos();
    getrandom::u64().expect("the kernel provides random bytes") ^ u64::from(nanos)
}

/// A new id: 20 hexadecimal digits.
pub fn random_id() -> String {
    format!("{:016x}{:04x}", random_u64(), random_u64() as u16)
}
