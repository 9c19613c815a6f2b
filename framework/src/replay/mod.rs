//! Verdicts and messages on streams from the real cluster, which `scripts/record-streams` records.

mod cases;
mod rules;
mod stream;
