//! Starts a process the way `posix_spawn` does, but in a cgroup and as another user.
//!
//! The child borrows our memory until it execs, so that the cost does not grow with the agent. It
//! may therefore only make raw system calls: no allocation, no locks, and none of libc's wrappers
//! that act on every thread. The calling thread sleeps meanwhile, for as long as a busy guest or a
//! slow file system keeps the child from its exec.
#![allow(unsafe_code)]

use std::{
    arch::asm,
    cell::Cell,
    ffi::{CStr, CString, c_char, c_int, c_void},
    mem::{self, MaybeUninit},
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr,
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use nix::{
    errno::Errno,
    sys::signal::{SigSet, SigmaskHow},
};

use super::{Child, Slots, apart::Apart, sys};
use crate::user::User;

const CLONE_INTO_CGROUP: u64 = 1 << 33;
const CLONE_CLEAR_SIGHAND: u64 = 1 << 32;
const SHARED_FLAGS: c_int = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD;
const LAST_SIGNAL: c_int = 64;

/// One bit each. The agent comes to ignore no more once it runs.
static IGNORED_SIGNALS: LazyLock<u64> = LazyLock::new(|| {
    (1..=LAST_SIGNAL)
        .map(|signal| u64::from(guestd_proto::is_ignored(signal)) << (signal - 1))
        .sum()
});

pub struct Plan<'a> {
    pub program: &'a CStr,
    pub argv: &'a [CString],
    pub env: &'a [&'a CStr],
    pub cwd: &'a CStr,
    /// Stdin, stdout and stderr.
    pub stdio: [BorrowedFd<'a>; 3],
    /// Stdin is a terminal, to become the controlling one.
    pub terminal: bool,
    /// `None` stays the agent's user.
    pub user: Option<&'a User>,
    pub cgroup: Option<BorrowedFd<'a>>,
    pub no_new_privileges: bool,
    /// The agent is shielded from the OOM killer, and the child must not be.
    pub drop_oom_shield: bool,
    /// No other workload runs, so the other CPUs are free for the agent.
    pub is_alone: bool,
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("cannot {step}: {}", errno.desc())]
pub struct SpawnError {
    pub step: &'static str,
    pub errno: Errno,
}

impl SpawnError {
    pub const EXEC: &str = "execute the program";
}

/// What the child reads, and where it leaves word of a failure.
struct Shared<'a> {
    plan: &'a Plan<'a>,
    /// With these, a child of `clone3` starts on our table of descriptors and not on a copy.
    slots: Option<Slots>,
    apart: Option<Apart>,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    /// It was made without `clone3`, so it has our signal handlers and our cgroup.
    is_plain_clone: Cell<bool>,
    ignored_signals: u64,
    failure: Cell<Option<SpawnError>>,
}

#[repr(C, align(16))]
struct Stack([MaybeUninit<u8>; 32 << 10]);

pub fn spawn(plan: &Plan<'_>) -> Result<Child, SpawnError> {
    fn pointers(strings: &[impl AsRef<CStr>]) -> Vec<*const c_char> {
        strings.iter().map(|string| string.as_ref().as_ptr()).chain([ptr::null()]).collect()
    }
    let shared = Shared {
        plan,
        slots: Slots::holding(plan.stdio),
        apart: plan.is_alone.then(Apart::for_this_thread).flatten(),
        argv: pointers(plan.argv),
        env: pointers(plan.env),
        is_plain_clone: Cell::new(false),
        ignored_signals: *IGNORED_SIGNALS,
        failure: Cell::new(None),
    };
    let failed = |errno| SpawnError { step: "create a process", errno };

    // One of our handlers must never run in the child.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).map_err(failed)?;
    let created = create(&shared);
    let _ = mask.thread_set_mask();

    let (pid, pidfd) = created.map_err(failed)?;
    if let Some(failure) = shared.failure.get() {
        let _ = sys::reap(pid);
        return Err(failure);
    }
    Ok(Child::new(pid, pidfd))
}

/// Returns once the child has called exec or exited.
fn create(shared: &Shared<'_>) -> Result<(i32, OwnedFd), Errno> {
    /// Kernels before 5.7, and some seccomp filters, cannot start a child inside a cgroup.
    static HAS_CLONE_INTO_CGROUP: AtomicBool = AtomicBool::new(true);

    let mut stack = Stack([MaybeUninit::uninit(); _]);
    let stack = stack.0.as_mut_ptr_range();
    let argument = ptr::from_ref(shared).cast_mut().cast();
    let mut pidfd: c_int = -1;
    let mut pid = None;

    if let Some(cgroup) = shared.plan.cgroup
        && HAS_CLONE_INTO_CGROUP.load(Ordering::Relaxed)
    {
        let files = if shared.slots.is_some() { libc::CLONE_FILES } else { 0 };
        let arguments = CloneArguments {
            flags: (SHARED_FLAGS | files) as u64 | CLONE_INTO_CGROUP | CLONE_CLEAR_SIGHAND,
            pidfd: &raw mut pidfd as u64,
            exit_signal: libc::SIGCHLD as u64,
            stack: stack.start as u64,
            stack_size: mem::size_of::<Stack>() as u64,
            cgroup: cgroup.as_raw_fd() as u64,
            ..CloneArguments::default()
        };
        // SAFETY: the stack and `shared` outlive the child's use of them, because CLONE_VFORK
        // holds this thread until then.
        let result = unsafe { clone3(&arguments, argument) };
        match Errno::from_raw(-result.min(0) as i32) {
            _ if result > 0 => pid = Some(result as i32),
            Errno::ENOSYS | Errno::E2BIG | Errno::EINVAL | Errno::EPERM => {
                HAS_CLONE_INTO_CGROUP.store(false, Ordering::Relaxed);
            }
            errno => return Err(errno),
        }
    }
    let pid = match pid {
        Some(pid) => pid,
        None => {
            shared.is_plain_clone.set(true);
            let flags = SHARED_FLAGS | libc::SIGCHLD;
            // SAFETY: as above. With CLONE_PIDFD the last argument receives the descriptor.
            Errno::result(unsafe {
                libc::clone(child_main, stack.end.cast(), flags, argument, &raw mut pidfd)
            })?
        }
    };
    if pidfd < 0 {
        // A kernel before 5.2 ignores the flag.
        sys::send_signal(pid, libc::SIGKILL);
        let _ = sys::reap(pid);
        return Err(Errno::ENOSYS);
    }
    // SAFETY: the kernel has just made this descriptor for us.
    Ok((pid, unsafe { OwnedFd::from_raw_fd(pidfd) }))
}

/// The kernel's `struct clone_args`.
#[repr(C)]
#[derive(Default)]
struct CloneArguments {
    flags: u64,
    pidfd: u64,
    child_tid: u64,
    parent_tid: u64,
    exit_signal: u64,
    stack: u64,
    stack_size: u64,
    tls: u64,
    set_tid: u64,
    set_tid_size: u64,
    cgroup: u64,
}

/// `clone3`, with the child calling [`child_main`]. libc has no wrapper, and `syscall()` cannot
/// return onto a new stack. Gives the pid, or a negated error number.
///
/// # Safety
/// `arguments` names a 16-byte aligned stack and `shared` points to a [`Shared`], both valid until
/// the child execs or exits.
unsafe fn clone3(arguments: &CloneArguments, shared: *mut c_void) -> i64 {
    let result;
    let entry: extern "C" fn(*mut c_void) -> c_int = child_main;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: for the parent this is a plain system call. The child never leaves the block.
    unsafe {
        asm!(
            "syscall", "test rax, rax", "jnz 2f",
            "xor ebp, ebp", "mov rdi, r13", "call r12", "ud2",
            "2:",
            inlateout("rax") libc::SYS_clone3 => result,
            in("rdi") arguments, in("rsi") mem::size_of::<CloneArguments>(),
            in("r12") entry, in("r13") shared,
            lateout("rcx") _, lateout("r11") _,
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: for the parent this is a plain system call. The child never leaves the block.
    unsafe {
        asm!(
            "svc 0", "cbnz x0, 2f",
            "mov x29, xzr", "mov x0, x10", "blr x9", "brk 0",
            "2:",
            inlateout("x0") arguments => result,
            in("x1") mem::size_of::<CloneArguments>(), in("x8") libc::SYS_clone3,
            in("x9") entry, in("x10") shared,
        );
    }
    result
}

extern "C" fn child_main(shared: *mut c_void) -> c_int {
    // SAFETY: `create` passes a live `Shared`, and its thread sleeps while we use it.
    let shared = unsafe { &*shared.cast::<Shared<'_>>() };
    let Err(failure) = become_program(shared);
    shared.failure.set(Some(failure));
    // SAFETY: this ends the child without running any of the agent's exit handlers.
    unsafe { libc::_exit(127) }
}

/// Makes a system call with word-sized arguments, naming the step if it fails.
macro_rules! step {
    ($name:expr, $call:ident $(, $argument:expr)*) => {
        Errno::result(libc::syscall(libc::$call $(, $argument as usize)*))
            .map_err(|errno| SpawnError { step: $name, errno })
    };
}

fn become_program(shared: &Shared<'_>) -> Result<std::convert::Infallible, SpawnError> {
    let plan = shared.plan;
    // The kernel's `sigaction` and `sigset_t`, all zero: the default action and the empty set.
    let zeroes = [0_u64; 4];
    let zeroes = zeroes.as_ptr();

    // SAFETY: every pointer below is to a NUL-terminated string, a null-terminated array of them,
    // or a buffer of the length that goes with it, all owned by the sleeping parent or this frame.
    // Each call changes this process alone, except for where the parent will wake.
    unsafe {
        let mut stdio = plan.stdio;
        if let Some(slots) = shared.slots.as_ref().filter(|_| !shared.is_plain_clone.get()) {
            // Until this is done, whatever it opened or closed would be the agent's too.
            stdio = slots.stdio();
            let (above, unshare) = (stdio[2].as_raw_fd() + 1, libc::CLOSE_RANGE_UNSHARE);
            step!("copy the descriptors", SYS_close_range, above, u32::MAX, unshare)?;
        }
        let mut cpu = 0_u32;
        // libc's `sched_getcpu` would read the parent's CPU from the memory that we share.
        if let Some(apart) = &shared.apart
            && step!("", SYS_getcpu, &raw mut cpu, 0, 0).is_ok()
        {
            apart.keep_off(cpu as usize);
        }
        let write_zero = |name, directory: c_int, file: &CStr| {
            let flags = libc::O_WRONLY | libc::O_CLOEXEC;
            let fd = step!(name, SYS_openat, directory, file.as_ptr(), flags)?;
            step!(name, SYS_write, fd, c"0".as_ptr(), 1)
        };
        if let Some(cgroup) = plan.cgroup.filter(|_| shared.is_plain_clone.get()) {
            write_zero("join the cgroup", cgroup.as_raw_fd(), c"cgroup.procs")?;
        }
        if plan.drop_oom_shield {
            write_zero("reset the OOM score", libc::AT_FDCWD, c"/proc/self/oom_score_adj")?;
        }
        step!("start a session", SYS_setsid)?;
        for (target, source) in stdio.iter().enumerate() {
            step!("connect stdio", SYS_dup3, source.as_raw_fd(), target, 0)?;
        }
        if plan.terminal {
            step!("take the terminal", SYS_ioctl, 0, libc::TIOCSCTTY, 0)?;
        }
        // All of these close at exec anyway. Closing them now (Linux 5.9) means that a child stopped
        // from here on holds no other command's pipes.
        let _ = step!("", SYS_close_range, 3, u32::MAX, 0);

        // From here on the workload can stop the child, and with it our thread. This timer, which
        // ends at the exec, gets both going again.
        let mut event: libc::sigevent = mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGCONT);
        let every = libc::timespec { tv_sec: 0, tv_nsec: 50_000_000 };
        let (mut timer, period) =
            (0 as c_int, libc::itimerspec { it_interval: every, it_value: every });
        if step!("", SYS_timer_create, libc::CLOCK_MONOTONIC, &raw const event, &raw mut timer)
            .is_ok()
        {
            let _ = step!("", SYS_timer_settime, timer, 0, &raw const period, 0);
        }
        if let Some(user) = plan.user {
            step!("set the groups", SYS_setgroups, user.groups.len(), user.groups.as_ptr())?;
            step!("set the group", SYS_setresgid, user.gid, user.gid, user.gid)?;
            step!("set the user", SYS_setresuid, user.uid, user.uid, user.uid)?;
        }
        let _ = step!("", SYS_prctl, libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0);
        if plan.no_new_privileges {
            step!("forbid new privileges", SYS_prctl, libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)?;
        }
        step!("enter the working directory", SYS_chdir, plan.cwd.as_ptr())?;

        // `clone3` has reset the handlers, but not what is ignored.
        let changed = if shared.is_plain_clone.get() { u64::MAX } else { shared.ignored_signals };
        for signal in (1..=LAST_SIGNAL).filter(|signal| changed >> (signal - 1) & 1 == 1) {
            // Fails for KILL and STOP, which need no reset.
            let _ = step!("", SYS_rt_sigaction, signal, zeroes, 0, 8);
        }
        step!("unblock signals", SYS_rt_sigprocmask, libc::SIG_SETMASK, zeroes, 0, 8)?;
        let (argv, env) = (shared.argv.as_ptr(), shared.env.as_ptr());
        libc::execve(plan.program.as_ptr(), argv, env);
    }
    Err(SpawnError { step: SpawnError::EXEC, errno: Errno::last() })
}
