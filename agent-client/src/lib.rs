//! Talks to guestd from the host.
