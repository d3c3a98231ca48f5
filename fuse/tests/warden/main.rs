//! What a warden can rely on, tested on real mounts. These need root, and mount in a namespace of the test's thread.

mod caches;
mod mutations;
mod opens;
mod rig;
mod waiting;
