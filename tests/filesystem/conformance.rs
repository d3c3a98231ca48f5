//! The two outside suites, with the kernel's caches on.

use std::time::Duration;

use crate::support::{Run, Scratch, tmpfs};

#[test]
fn pjdfstest_has_no_failure() {
    let s = Scratch::new();
    let (settings, other) = (s.base.join("pjdfstest.toml"), s.mkdir(s.base.join("other")));
    s.write(&settings, include_str!("pjdfstest.toml"));
    tmpfs(&other);
    let _guard = s.mount(&["--allow-other"]);
    let mut suite = s.command("pjdfstest");
    suite.arg("-c").arg(settings).arg("-p").arg(&s.ws).arg("-s").arg(other);
    // 13 cases need a read-only remount, and one a limit on links that libc does not know for FUSE.
    suite.start().wait_within(Duration::from_secs(240)).ok().says("Summary: 0 failed, 14 skipped, 384 passed");
}

#[test]
fn fsx_reads_what_it_wrote() {
    let s = Scratch::new();
    let settings = s.base.join("fsx.toml");
    s.write(&settings, include_str!("fsx.toml"));
    let _guard = s.mount(&[]);
    let mut fsx = s.command("fsx");
    fsx.arg("-f").arg(settings).arg("-P").arg(&s.home).args(["-N", "3000", "-S", "1", "fsx.dat"]);
    fsx.start().wait_within(Duration::from_secs(240)).ok().says("All operations completed A-OK!");
}
