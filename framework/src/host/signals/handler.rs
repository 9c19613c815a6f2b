//! The signal handler, which only passes each signal on through a pipe.
//!
//! It is not registered with signal-hook. tokio and most programs use that library too, and it cannot say
//! whether anybody else listens for a signal, which decides whether kindtest may end the process.
#![allow(unsafe_code, reason = "there is no safe way to read or chain a signal's action")]

use std::ffi::{c_int, c_void};
use std::io::{self, PipeReader, PipeWriter, Read};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use libc::{SA_SIGINFO, SIG_DFL, SIG_IGN, SIGHUP, SIGINT, SIGTERM, sighandler_t, siginfo_t};

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

static INSTALLED: OnceLock<Installed> = OnceLock::new();

struct Installed {
    pipe: PipeWriter,
    since: Instant,
    /// What each signal did before.
    previous: [(c_int, libc::sigaction); 3],
}

/// A signal, and when it came, counted from the handler's installation.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub signal: c_int,
    pub at: Duration,
}

pub(super) struct Arrivals(PipeReader);

impl Iterator for Arrivals {
    type Item = Arrival;

    fn next(&mut self) -> Option<Arrival> {
        let mut bytes = [0; 8];
        self.0.read_exact(&mut bytes).ok()?;
        let message = u64::from_ne_bytes(bytes);
        Some(Arrival { signal: (message & 0xff) as c_int, at: Duration::from_millis(message >> 8) })
    }
}

/// Catches SIGINT and SIGTERM, and SIGHUP unless it is ignored, as under `nohup`, or has a handler.
/// Only the first call does anything.
pub(super) fn install(listen: impl FnOnce(Arrivals) + Send + 'static) -> io::Result<()> {
    let (reader, pipe) = io::pipe()?;
    rustix::io::ioctl_fionbio(&pipe, true)?;
    std::thread::Builder::new().name("kindtest-signals".to_owned()).spawn(|| listen(Arrivals(reader)))?;
    let previous = [SIGINT, SIGTERM, SIGHUP].map(|signal| (signal, action_of(signal)));
    if INSTALLED.set(Installed { pipe, since: Instant::now(), previous }).is_err() {
        return Ok(());
    }
    for (signal, mut action) in previous {
        if signal != SIGHUP || action.sa_sigaction == SIG_DFL {
            (action.sa_sigaction, action.sa_flags) = (own_handler(), SA_SIGINFO | libc::SA_RESTART);
            // SAFETY: `handle` has the signature that `SA_SIGINFO` calls for, and is async-signal-safe.
            unsafe { libc::sigaction(signal, &raw const action, std::ptr::null_mut()) };
        }
    }
    Ok(())
}

/// Whether the program handles or ignores the signal itself. A handler that came after kindtest's has
/// taken its place, and has called it in turn.
pub(super) fn is_the_programs(signal: c_int) -> bool {
    previous(signal).is_some_and(|action| action.sa_sigaction != SIG_DFL)
        || action_of(signal).sa_sigaction != own_handler()
}

fn own_handler() -> sighandler_t {
    handle as Handler as sighandler_t
}

fn previous(signal: c_int) -> Option<&'static libc::sigaction> {
    INSTALLED.get()?.previous.iter().find(|(it, _)| *it == signal).map(|(_, action)| action)
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeroes are a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action
    }
}

/// Only reads the clock and writes to a pipe, both of which are async-signal-safe.
extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let (Some(installed), Some(previous)) = (INSTALLED.get(), previous(signal)) else { return };
    // The time is taken here, since on a busy machine the listening thread can be late.
    let milliseconds = u64::try_from(installed.since.elapsed().as_millis()).unwrap_or_default();
    let message = milliseconds << 8 | u64::from(signal.unsigned_abs());
    // SAFETY: the address is that of the handler that was installed before, and its flags give its signature.
    unsafe {
        match previous.sa_sigaction {
            SIG_DFL | SIG_IGN => {}
            address if previous.sa_flags & SA_SIGINFO != 0 => {
                std::mem::transmute::<sighandler_t, Handler>(address)(signal, info, context);
            }
            address => std::mem::transmute::<sighandler_t, extern "C" fn(c_int)>(address)(signal),
        }
    }
    let _ = rustix::io::write(&installed.pipe, &message.to_ne_bytes());
}
