//! Ports of this machine for programs that tests start.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

use super::lock::{self, Access};
use crate::base::settings;
use crate::{Error, ErrorKind, Result};

/// Below those that the system hands out by itself. One of those could be taken again before the program listens.
const PORTS: Range<u16> = 21_000..22_000;

/// No other test gets the port while the file is open.
pub(crate) fn reserve() -> Result<(u16, File)> {
    let (folder, first) = (settings::get()?.home.join("ports"), fastrand::u16(PORTS));
    for port in (first..PORTS.end).chain(PORTS.start..first) {
        let lock = lock::try_acquire(&folder.join(port.to_string()), Access::Exclusive)?;
        if let Some(lock) = lock.filter(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()) {
            return Ok((port, lock));
        }
    }
    Err(Error::new(ErrorKind::Other, format!("no port from {} to {} is free", PORTS.start, PORTS.end - 1)))
}
