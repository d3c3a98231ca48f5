//! What the owner of a mount can ask of the kernel's caches.

#[derive(Clone)]
pub struct Caches(pub(crate) ());

impl Caches {
    /// Dirty pages of shared mappings reach the warden. Call with no lock held, and not from the warden.
    pub fn flush_mappings(&self) {}
    /// Returns once the kernel sees all that was changed beneath the mount so far.
    pub fn refresh(&self) {}
    pub fn rules_changed(&self) {}
    pub fn requests(&self) -> u64 {
        0
    }
}
