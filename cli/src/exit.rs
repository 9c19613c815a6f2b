//! The exit codes.

use kindtest::{Error, ErrorKind};

pub const FAILED: u8 = 1;
pub const BAD_INPUT: u8 = 2;
pub const NO_CLUSTER: u8 = 3;

pub fn exit_code(error: &Error) -> u8 {
    match error.kind() {
        ErrorKind::Manifest | ErrorKind::Usage => BAD_INPUT,
        ErrorKind::Cluster | ErrorKind::Forbidden => NO_CLUSTER,
        _ => FAILED,
    }
}
