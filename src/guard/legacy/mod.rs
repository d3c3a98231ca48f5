//! The checkpoints of dsh-safe-workflow 0.1.0.
