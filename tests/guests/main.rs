//! vmprof on other kernels and CPUs. These run inside QEMU: use `cargo xtask test-guests`.

mod hotplug;
mod listed;
mod native;
mod programs;
mod support;
mod vms;
