//! Verdicts and messages on streams from the real cluster, which `scripts/record-streams` records.

mod cases;
mod observer;
mod rules;
mod stream;
#[path = "../../../suites/support/src/table.rs"]
mod table;
