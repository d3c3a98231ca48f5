//! The warden: every access, judged and recorded.
