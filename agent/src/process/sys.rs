//! The system calls that no safe wrapper offers in the form that we need.
#![allow(unsafe_code)]

use std::{
    fs::{self, File},
    io,
    marker::PhantomData,
    mem,
    os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
    sync::{Arc, LazyLock},
    time::Duration,
};

use nix::{
    errno::Errno,
    unistd::{Gid, Uid, getegid, geteuid, setfsgid, setfsuid},
};
use tokio::io::{Interest, unix::AsyncFd};

/// This thread's use of another user's rights to files, until dropped.
pub struct FileIdentity(PhantomData<*const ()>);

impl FileIdentity {
    pub fn assume(uid: u32, gid: u32, groups: &[u32]) -> io::Result<Self> {
        LazyLock::force(&OWN);
        set_thread_groups(groups)?;
        let identity = Self(PhantomData);
        let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
        setfsgid(gid);
        setfsuid(uid);
        // These calls report no failure, only the value that was in force before. -1 just asks.
        if setfsgid(Gid::from_raw(u32::MAX)) != gid || setfsuid(Uid::from_raw(u32::MAX)) != uid {
            return Err(Errno::EPERM.into());
        }
        Ok(identity)
    }
}

impl Drop for FileIdentity {
    fn drop(&mut self) {
        let (uid, gid, groups) = &*OWN;
        setfsuid(*uid);
        setfsgid(*gid);
        let _ = set_thread_groups(groups);
    }
}

static OWN: LazyLock<(Uid, Gid, Vec<u32>)> = LazyLock::new(|| {
    let groups = nix::unistd::getgroups().unwrap_or_default();
    (geteuid(), getegid(), groups.into_iter().map(Gid::as_raw).collect())
});

/// libc's `setgroups` would change every thread.
fn set_thread_groups(groups: &[u32]) -> io::Result<()> {
    // SAFETY: the pointer and the length describe one live slice, which the kernel only reads.
    Errno::result(unsafe { libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) })?;
    Ok(())
}

pub type Watched = AsyncFd<Arc<OwnedFd>>;

/// Puts `fd` under the event loop's watch.
pub fn watch(fd: impl Into<Arc<OwnedFd>>, interest: Interest) -> io::Result<Watched> {
    // SAFETY: an owned descriptor stays open, and the same, for as long as its owner lives.
    Ok(unsafe { AsyncFd::register_with_interest(fd.into(), interest) }?)
}

/// Reads up to `limit` bytes, without first zeroing room for them.
pub fn read_up_to(fd: impl AsFd, limit: usize) -> io::Result<Vec<u8>> {
    let mut buffer = Vec::<u8>::with_capacity(limit);
    // SAFETY: the buffer has room for `limit` bytes.
    let count = unsafe { libc::read(fd.as_fd().as_raw_fd(), buffer.as_mut_ptr().cast(), limit) };
    let count = Errno::result(count)? as usize;
    // SAFETY: the kernel has written that many bytes.
    unsafe { buffer.set_len(count) };
    buffer.shrink_to_fit();
    Ok(buffer)
}

/// Waits for a child. Gives its wait status, and the CPU time of it and the children it reaped.
pub fn reap(pid: i32) -> io::Result<(i32, Duration)> {
    let mut status = 0;
    // SAFETY: `rusage` is plain integers, for which zero is valid.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: both pointers are to live locals of the right types.
    while let Err(errno) = Errno::result(unsafe { libc::wait4(pid, &mut status, 0, &mut usage) }) {
        if errno != Errno::EINTR {
            return Err(errno.into());
        }
    }
    let duration =
        |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    Ok((status, duration(usage.ru_utime) + duration(usage.ru_stime)))
}

/// `kill(2)` for any signal number; nix knows no real-time signals.
pub fn send_signal(pid: i32, signal: i32) -> bool {
    // SAFETY: the call takes no pointers.
    unsafe { libc::kill(pid, signal) == 0 }
}

/// Opens the other end of a pseudo-terminal by its master, not by a path that could be swapped.
pub fn open_terminal_peer(master: impl AsFd) -> io::Result<OwnedFd> {
    let master = master.as_fd().as_raw_fd();
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: the first request reads one int through its pointer, and the second takes flags and
    // returns a new descriptor that nothing else owns.
    unsafe {
        Errno::result(libc::ioctl(master, libc::TIOCSPTLCK, &0_i32))?;
        Ok(OwnedFd::from_raw_fd(Errno::result(libc::ioctl(master, libc::TIOCGPTPEER, flags))?))
    }
}

pub fn set_terminal_size(terminal: impl AsFd, rows: u16, columns: u16) -> io::Result<()> {
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request reads one `winsize` through its pointer.
    Errno::result(unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &size) })?;
    Ok(())
}

/// Credits `entropy` to the kernel's pool and makes its generator reseed from the pool now.
pub fn reseed_kernel(entropy: &[u8]) -> io::Result<()> {
    const RNDADDENTROPY: libc::Ioctl = libc::_IOW::<[i32; 2]>(b'R' as u32, 0x03);
    const RNDRESEEDCRNG: libc::Ioctl = libc::_IO(b'R' as u32, 0x07);
    let length = i32::try_from(entropy.len()).map_err(io::Error::other)?;
    let pool_info =
        [&length.saturating_mul(8).to_ne_bytes(), &length.to_ne_bytes(), entropy].concat();
    let random = File::open("/dev/urandom")?;
    // SAFETY: the first request reads a `rand_pool_info` (bit count, byte count, that many bytes),
    // which is what was built above. The second takes no argument.
    unsafe {
        Errno::result(libc::ioctl(random.as_raw_fd(), RNDADDENTROPY, pool_info.as_ptr()))?;
        Errno::result(libc::ioctl(random.as_raw_fd(), RNDRESEEDCRNG, 0))?;
    }
    Ok(())
}

/// Undoes what the agent's own parent may have left that would harm commands: descriptors that
/// they would inherit, and an ignored SIGCHLD, which would discard their exit codes.
pub fn shed_inheritance() {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for fd in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        if fd > libc::STDERR_FILENO {
            // SAFETY: this sets one flag; on a number that is not open it just fails.
            unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    // SAFETY: the default action runs none of our code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

/// Fails before Linux 5.9, and under some seccomp filters.
pub fn check_close_range() -> io::Result<()> {
    // SAFETY: no descriptor has this number.
    Errno::result(unsafe { libc::syscall(libc::SYS_close_range, u32::MAX, u32::MAX, 0) })?;
    Ok(())
}

/// Hands back free pages from the middle of the heap, which glibc would keep for good.
pub fn release_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free, under the allocator's lock.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Unmaps the program's own code, little of which an idle agent needs. What is used again comes
/// back from the page cache.
pub fn release_code() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    // SAFETY: the linker puts only read-only segments between these two, so no page there differs
    // from the file. The length stops short of a last page that could be shared with data.
    unsafe {
        libc::madvise(
            start.cast_mut().cast(),
            (end as usize - start as usize) & !0xffff,
            libc::MADV_DONTNEED,
        )
    };
}

/// Keeps glibc to one heap, and output chunks on it instead of in a new mapping each.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these set numeric parameters, before any other thread exists.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // Each large request would otherwise first merge all the small free blocks.
        libc::mallopt(libc::M_MXFAST, 0);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}
