//! The examples of the README and the manual.
#![allow(
    dead_code,
    unused_imports,
    clippy::pedantic,
    reason = "each example stands alone, and is kept short"
)]

use kindtest::prelude::*;
use rstest::rstest;

include!(concat!(env!("OUT_DIR"), "/examples.rs"));
