//! Keeps the bytecode and machine code of the functions that turn out to be hot.

use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::arch::FileAddress;
use crate::binary::Module;
use crate::profile::{Code, Function, HOT_SAMPLES, Id, Record};
use crate::runtime::{CodeInfo, FunctionInfo};

const MAX_CODE_BYTES: u64 = 4 << 20;

pub enum CodeSource {
    Generated(Arc<CodeInfo>),
    Native(Arc<Module>, Range<FileAddress>),
}

#[derive(Default)]
struct SampleCount {
    samples: u64,
    /// The code in which it was sampled before it was hot.
    codes: Vec<Id<Code>>,
}

#[derive(Default)]
pub struct HotCode {
    /// What has not been kept yet.
    functions: HashMap<Id<Function>, Arc<FunctionInfo>>,
    pub codes: HashMap<Id<Code>, CodeSource>,
    sample_count: HashMap<Id<Function>, SampleCount>,
    with_bytecode: HashSet<Id<Function>>,
    pub records: Vec<Record>,
}

impl HotCode {
    /// A class that is loaded again gives the same function again, and only the newest can be read.
    pub fn offer_bytecode(&mut self, function: Id<Function>, info: &Arc<FunctionInfo>) {
        if !self.with_bytecode.contains(&function) {
            self.functions.insert(function, info.clone());
        }
    }

    pub fn clear_sources(&mut self) {
        (self.functions, self.codes, self.sample_count) = Default::default();
    }

    pub fn count_samples(&mut self, function: Id<Function>, code: Id<Code>, samples: u64) {
        let sample_count = self.sample_count.entry(function).or_default();
        sample_count.samples += samples;
        if !sample_count.codes.contains(&code) {
            sample_count.codes.push(code);
        }
        if sample_count.samples <= HOT_SAMPLES {
            return;
        }
        let bytecode = self.functions.remove(&function).and_then(|info| info.bytecode.as_ref()?());
        self.with_bytecode.extend(bytecode.is_some().then_some(function));
        self.records.extend(bytecode.map(|bytecode| Record::Bytecode(function, bytecode)));
        for code in sample_count.codes.drain(..) {
            let bytes = self.codes.remove(&code).and_then(|source| match source {
                CodeSource::Generated(info) => {
                    (u64::from(info.size) <= MAX_CODE_BYTES).then(&info.machine_code)?
                }
                CodeSource::Native(module, range) => (range.end.0.wrapping_sub(range.start.0)
                    <= MAX_CODE_BYTES)
                    .then(|| module.read_machine_code(&range))?,
            });
            self.records.extend(bytes.map(|bytes| Record::MachineCode(code, bytes)));
        }
    }
}
