//! The guestctl command.

fn main() {}
