//! The agents other than DSH under `run`, as a plain user, with only loopback for a network.

/// Makes a test of `fn name(kind: Kind)` for each agent that is listed.
macro_rules! for_agents {
    ($($name:ident: [$($agent:ident),+]),+ $(,)?) => {$(
        mod $name {$(
            #[test]
            fn $agent() {
                super::$name(stringify!($agent).parse().unwrap());
            }
        )+}
    )+};
}

mod aider;
mod approvals;
mod attaching;
mod daemons;
mod driver;
mod placeholders;
mod sessions;
mod side_by_side;
mod terminal;
mod whole_task;
