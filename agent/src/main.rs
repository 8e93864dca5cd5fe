//! The guestd agent.

fn main() {}
