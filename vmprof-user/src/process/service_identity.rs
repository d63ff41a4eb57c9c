//! Where a process belongs: its container and its service.

use super::handle::Process;
use crate::profile::ServiceIdentity;

const CONTAINER_ID_DIGITS: usize = 64;
const MAX_SERVICE_BYTES: usize = 255;

pub fn read(process: &Process) -> Option<ServiceIdentity> {
    let cgroups = process.leader.read("cgroup").ok()?;
    let cgroups = String::from_utf8_lossy(&cgroups);
    let environment = process.read_environment();
    let named = environment.split(|&byte| byte == 0).find_map(|variable| {
        let name = variable.strip_prefix(b"OTEL_SERVICE_NAME=")?;
        (1..=MAX_SERVICE_BYTES).contains(&name.len()).then(|| String::from_utf8_lossy(name))
    });
    Some(ServiceIdentity {
        namespace_pid: process.read_credentials()?.namespace_pid,
        executable: process.read_executable(),
        container: parse_container_id(&cgroups).map(str::to_owned),
        service: named.as_deref().or_else(|| parse_systemd_unit(&cgroups)).map(str::to_owned),
    })
}

/// Docker, containerd, CRI-O and Podman all put the id into the name of the cgroup.
fn parse_container_id(cgroups: &str) -> Option<&str> {
    cgroups
        .rsplit(|character: char| !character.is_ascii_hexdigit())
        .find(|text| text.len() == CONTAINER_ID_DIGITS)
}

fn parse_systemd_unit(cgroups: &str) -> Option<&str> {
    let unit =
        cgroups.lines().find_map(|line| line.rsplit('/').next()?.strip_suffix(".service"))?;
    // This one holds all that a user runs.
    (!unit.starts_with("user@")).then_some(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_names_its_container_or_its_unit() {
        let id = "0123456789abcdef".repeat(4);
        for path in [format!("/docker/{id}"), format!("/kubepods.slice/cri-containerd-{id}.scope")]
        {
            let listing = format!("0::{path}\n");
            assert_eq!(
                (parse_container_id(&listing), parse_systemd_unit(&listing)),
                (Some(&*id), None)
            );
        }
        let listing = "1:cpu:/\n0::/system.slice/shop.service\n";
        assert_eq!(
            (parse_container_id(listing), parse_systemd_unit(listing)),
            (None, Some("shop"))
        );
    }
}
