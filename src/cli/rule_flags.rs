//! The flags that set the rules.
