//! How a warden does slow work with no lock of the filesystem held.

use std::any::Any;

use rustix::io::Errno;

/// Lasts through all the attempts at one mutation.
#[derive(Default)]
pub struct Retry {
    work: Option<Box<dyn FnOnce() + Send>>,
    is_repeat: bool,
    kept: Vec<Box<dyn Any + Send>>,
}

impl Retry {
    /// Return the errno without calling `act`. The filesystem then lets go of its claim, runs `work`, resolves the
    /// request again and asks again. The paths and the file may have changed by then.
    #[must_use]
    pub fn after(&mut self, work: impl FnOnce() + Send + 'static) -> Errno {
        self.work = Some(Box::new(work));
        Errno::RESTART
    }

    /// Whether work has been run for this mutation.
    pub fn is_repeat(&self) -> bool {
        self.is_repeat
    }

    /// Carries a value to the next attempt. One of each type is kept.
    pub fn keep<T: Any + Send>(&mut self, value: T) {
        self.take::<T>();
        self.kept.push(Box::new(value));
    }

    pub fn take<T: Any>(&mut self) -> Option<T> {
        let index = self.kept.iter().position(|value| (**value).is::<T>())?;
        self.kept.swap_remove(index).downcast().ok().map(|value| *value)
    }

    /// Runs the work that was left by [`Retry::after`], and says whether there was any.
    pub fn run_work(&mut self) -> bool {
        let ran = self.work.take().map(|work| work()).is_some();
        self.is_repeat |= ran;
        ran
    }
}
