//! The one judge: all that `kindtest run` does.
//!
//! ```text
//! Run ──> Input ──> steps, in one namespace or several ──> Findings ──> terminal, JUnit, JSON, page
//! ```
//!
//! | module | its job |
//! | --- | --- |
//! | `findings`, `live`, `collector` | what a run comes to; its progress; gathering both |
//! | `schedule`, `crash_test` | several runs side by side; a round for each fault |
//! | `options`, `objects`, `input`, `value_files` | what was asked for, and what the files hold |
//! | `goals` | each workload's verdict |
//! | `state`, `hooks`, `charts`, `operator` | the state of one run, and what each step does with it |
//! | `services`, `cronjobs`, `resources`, `rights`, `allowed` | what is known to be broken, and what excuses it |
//! | `steps` | the list of steps |
//! | `reports` | findings as files |
//! | `runner`, `builder` | from the input to the reports; the public type |

mod allowed;
mod builder;
mod charts;
pub(crate) mod collector;
mod crash_test;
mod cronjobs;
mod findings;
pub(crate) mod goals;
mod hooks;
mod input;
#[cfg(feature = "junit")]
mod junit;
mod live;
mod objects;
mod operator;
mod options;
mod reports;
mod resources;
mod rights;
mod runner;
mod schedule;
mod services;
mod state;
mod steps;
mod value_files;

pub use builder::Run;
pub use collector::Progress;
pub use crash_test::{CrashCheck, CrashTest};
pub use findings::{Finding, Findings, Outcome};
