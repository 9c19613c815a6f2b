//! SIGINT, SIGTERM and SIGHUP: clean up, then die of the signal as if there had been no handler.
//!
//! While there is nothing to clean up, a signal does what it would without kindtest.

mod handler;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, Once};
use std::time::Duration;

use crate::base::settings;
use crate::base::sync::locked;
use crate::{Context, Error, ErrorKind, Result};
use handler::{Arrival, Arrivals};

/// nextest follows SIGTERM with SIGKILL after ten seconds.
const CLEANUP: Duration = Duration::from_millis(7800);
/// With this much of that time left, teardown stops waiting for the kubelet.
const LAST_RESORT: Duration = Duration::from_millis(3500);
/// The same signal again within this time is the same request. GNU `timeout` signals its child, and then
/// the child's process group.
const REPEAT: Duration = Duration::from_millis(100);

static SHUTDOWN: LazyLock<Context> = LazyLock::new(Context::new);
static RUNNING_OUT: AtomicBool = AtomicBool::new(false);
static STATE: Mutex<State> = Mutex::new(State { guards: 0, first: None });

struct State {
    guards: usize,
    /// The signal that began the clean-up.
    first: Option<Arrival>,
}

/// Holds off a signal's effect while there is something to clean up.
pub(crate) struct Guard(());

/// Returns once a signal has arrived.
pub(crate) async fn received() {
    SHUTDOWN.done().await;
}

/// Whether most of the time after a signal has passed.
pub(crate) fn is_time_running_out() -> bool {
    RUNNING_OUT.load(Ordering::Relaxed)
}

pub(crate) fn interrupted() -> Error {
    Error::new(ErrorKind::Cancelled, "cancelled by a signal")
}

pub(crate) fn guard() -> Result<Guard> {
    static INSTALL: Once = Once::new();
    let mut state = locked(&STATE);
    if state.first.is_some() {
        return Err(interrupted());
    }
    if settings::get()?.signals {
        // Without a handler, the next run's sweep cleans up.
        INSTALL.call_once(|| drop(handler::install(listen)));
    }
    state.guards += 1;
    Ok(Guard(()))
}

impl Drop for Guard {
    /// The last guard raises the signal itself, or the test harness might exit first.
    fn drop(&mut self) {
        let mut state = locked(&STATE);
        state.guards -= 1;
        if let (0, Some(first)) = (state.guards, state.first) {
            die(first.signal);
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Response {
    Ignore,
    CleanUp,
    Die,
}

impl State {
    /// `is_the_programs` tells whether the program handles or ignores this signal itself.
    fn respond(&self, arrival: Arrival, is_the_programs: bool) -> Response {
        // A program that handles SIGHUP often takes it as a request to reload, and means to live on.
        if is_the_programs && (self.guards == 0 || arrival.signal == libc::SIGHUP) {
            return Response::Ignore;
        }
        match self.first {
            Some(first) if first.signal == arrival.signal && arrival.at <= first.at + REPEAT => {
                Response::Ignore
            }
            None if self.guards > 0 => Response::CleanUp,
            _ => Response::Die,
        }
    }
}

fn listen(arrivals: Arrivals) {
    for arrival in arrivals {
        let mut state = locked(&STATE);
        match state.respond(arrival, handler::is_the_programs(arrival.signal)) {
            Response::Ignore => {}
            Response::Die => die(arrival.signal),
            Response::CleanUp => {
                state.first = Some(arrival);
                drop(state);
                SHUTDOWN.cancel();
                std::thread::spawn(move || {
                    std::thread::sleep(CLEANUP.saturating_sub(LAST_RESORT));
                    RUNNING_OUT.store(true, Ordering::Relaxed);
                    std::thread::sleep(LAST_RESORT);
                    die(arrival.signal)
                });
            }
        }
    }
}

fn die(signal: i32) -> ! {
    // A container's first process is immune to the default action.
    if std::process::id() != 1 {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    signal_hook::low_level::exit(128 + signal)
}

#[cfg(test)]
mod tests {
    use libc::{SIGHUP, SIGINT, SIGTERM};
    use rstest::rstest;

    use super::*;

    fn arrival(signal: i32, milliseconds: u64) -> Arrival {
        Arrival { signal, at: Duration::from_millis(milliseconds) }
    }

    #[rstest]
    #[case(SIGTERM, 1100, Response::Ignore)]
    #[case(SIGTERM, 1101, Response::Die)]
    #[case(SIGINT, 1001, Response::Die)]
    fn a_second_signal_ends_the_clean_up_unless_it_repeats_the_first_at_once(
        #[case] signal: i32,
        #[case] at: u64,
        #[case] expected: Response,
    ) {
        let state = State { guards: 1, first: Some(arrival(SIGTERM, 1000)) };
        assert_eq!(state.respond(arrival(signal, at), false), expected);
    }

    #[rstest]
    #[case(SIGTERM, 0, false, Response::Die)]
    #[case(SIGTERM, 0, true, Response::Ignore)]
    #[case(SIGTERM, 1, true, Response::CleanUp)]
    #[case(SIGHUP, 1, false, Response::CleanUp)]
    #[case(SIGHUP, 1, true, Response::Ignore)]
    fn the_first_signal(
        #[case] signal: i32,
        #[case] guards: usize,
        #[case] is_the_programs: bool,
        #[case] expected: Response,
    ) {
        assert_eq!(State { guards, first: None }.respond(arrival(signal, 0), is_the_programs), expected);
    }
}
