//! SIGINT and SIGTERM: clean up, then die of the signal as if there had been no handler.

use std::sync::{LazyLock, Mutex, Once};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::sync::locked;
use crate::{Context, Error, ErrorKind, Result, settings};

/// nextest follows SIGTERM with SIGKILL after ten seconds.
const CLEANUP: Duration = Duration::from_millis(7800);

static SHUTDOWN: LazyLock<Context> = LazyLock::new(Context::new);
static STATE: Mutex<State> = Mutex::new(State { guards: 0, signal: None });

struct State {
    guards: usize,
    signal: Option<i32>,
}

/// Holds off a signal's effect while there is something to clean up.
pub(crate) struct Guard(());

/// Returns once a signal has arrived.
pub(crate) async fn received() {
    SHUTDOWN.done().await;
}

pub(crate) fn interrupted() -> Error {
    Error::new(ErrorKind::Cancelled, "cancelled by a signal")
}

pub(crate) fn guard() -> Result<Guard> {
    static INSTALL: Once = Once::new();
    let mut state = locked(&STATE);
    if state.signal.is_some() {
        return Err(interrupted());
    }
    if settings::get()?.signals {
        INSTALL.call_once(install);
    }
    state.guards += 1;
    Ok(Guard(()))
}

impl Drop for Guard {
    /// The last guard raises the signal itself, or the test harness might exit first.
    fn drop(&mut self) {
        let mut state = locked(&STATE);
        state.guards -= 1;
        if let (0, Some(signal)) = (state.guards, state.signal) {
            die(signal);
        }
    }
}

fn install() {
    // Without a handler, the next run's sweep cleans up.
    let Ok(mut signals) = Signals::new([SIGINT, SIGTERM]) else { return };
    let listen = move || {
        for signal in &mut signals {
            let mut state = locked(&STATE);
            if state.signal.replace(signal).is_some() || state.guards == 0 {
                die(signal);
            }
            drop(state);
            SHUTDOWN.cancel();
            std::thread::spawn(move || {
                std::thread::sleep(CLEANUP);
                die(signal)
            });
        }
    };
    drop(std::thread::Builder::new().name("kindtest-signals".to_owned()).spawn(listen));
}

fn die(signal: i32) -> ! {
    // A container's first process is immune to the default action.
    if std::process::id() != 1 {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    signal_hook::low_level::exit(128 + signal)
}
