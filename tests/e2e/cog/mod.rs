//! Cog, on each VM in `VMPROF_COG_VM` with each image in `VMPROF_COG_IMAGE`.

mod profiles;
mod refusals;
mod shapes;
mod zone;

use std::path::PathBuf;
use std::process::Command;

use tempfile::NamedTempFile;
use vmprof_tests::{Workload, source};

pub struct Cog {
    vm: PathBuf,
    image: PathBuf,
}

/// No registry has this VM, so without one its tests are ignored even in CI.
pub fn cogs() -> impl Iterator<Item = Cog> {
    let [vms, images] = ["VMPROF_COG_VM", "VMPROF_COG_IMAGE"].map(|name| {
        std::env::var_os(name).iter().flat_map(std::env::split_paths).collect::<Vec<_>>()
    });
    let pair = |vm: &PathBuf| -> Vec<_> {
        images.iter().map(|image| Cog { vm: vm.clone(), image: image.clone() }).collect()
    };
    let cogs: Vec<_> = vms.iter().flat_map(pair).collect();
    assert!(
        !cogs.is_empty(),
        "VMPROF_COG_VM and VMPROF_COG_IMAGE must name a Cog VM and a Cuis image"
    );
    cogs.into_iter().inspect(|cog| println!("{} {}", cog.vm.display(), cog.image.display()))
}

impl Cog {
    /// `words` are any options of the VM, then the workload's mode.
    pub fn start(&self, words: &str) -> Workload {
        let mut options: Vec<_> = words.split(' ').collect();
        let mode = format!("#{}", options.pop().unwrap());
        let text = std::fs::read_to_string(source("smalltalk/load.st")).unwrap();
        let script = NamedTempFile::with_suffix(".st").unwrap();
        std::fs::write(&script, text.replace("#MODE", &mode)).unwrap();
        let mut command = Command::new(&self.vm);
        Workload::start(command.args(options).arg(&self.image).arg("-s").arg(script.path()))
            .unwrap()
    }
}
