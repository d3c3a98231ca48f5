//! The FUSE session.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::{Caches, Options, Root, Warden};

pub(crate) fn serve(
    _connection: OwnedFd,
    _root: Arc<Root>,
    _warden: Arc<dyn Warden>,
    _options: &Options,
    _on_end: impl FnOnce() + Send + 'static,
) -> std::io::Result<Caches> {
    Err(std::io::ErrorKind::Unsupported.into())
}
