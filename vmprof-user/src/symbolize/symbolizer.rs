//! From frame descriptions to the profile's functions, code versions and frames.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use super::batch::next_id;
use super::debug_info::{DebugInfo, DebugInfoCache};
use super::hot_code::{CodeSource, HotCode};
use crate::arch::FileAddress;
use crate::binary::{Module, Name, NativeFunction};
use crate::profile::{
    Code, CodeCategory, Frame, Function, FunctionKind, FunctionTag, Id, Position, Record, Scope,
};
use crate::runtime::{
    ActivityClassifier, CodeInfo, FrameInfo, FunctionInfo, GeneratedFrame, UnresolvedReason,
};

/// One interval's functions, code versions and frames.
#[derive(Default)]
pub struct Symbolizer {
    /// By two hashes with random seeds: a long capture may meet millions, and this keeps no names.
    function_ids: HashMap<[u64; 2], Id<Function>>,
    hashers: [foldhash::quality::RandomState; 2],
    /// By base method: its one function that has inlines, with every name listed so far.
    inlining_functions: HashMap<Id<Function>, (Id<Function>, Function)>,
    /// The keys of `inlining_functions` whose list has grown since the last records were taken.
    extended_functions: BTreeSet<usize>,
    runtime_functions: CachedCode<FunctionInfo, Function>,
    runtime_codes: CachedCode<CodeInfo, Code>,
    /// By the module's address and the function's.
    native_codes: HashMap<(usize, FileAddress), (Id<Code>, Id<Function>)>,
    /// The code of functions that have no other: the kernel's, and the rows for missed samples.
    synthetic_codes: HashMap<Id<Function>, Id<Code>>,
    code_count: usize,
    /// By frame, after those that are evicted.
    attributions: Vec<SampleAttribution>,
    forgotten_frames: usize,
    hot: HotCode,
    new_functions: Vec<Function>,
    new_codes: Vec<Code>,
    new_frames: Vec<Frame>,
    renamed: Vec<Record>,
}

/// Ids by the address of their description, which is held so that the address is not reused.
struct CachedCode<Info, T>(HashMap<usize, (Arc<Info>, Id<T>)>);

impl<Info, T> CachedCode<Info, T> {
    fn get(&self, info: &Arc<Info>) -> Option<Id<T>> {
        Some(self.0.get(&Arc::as_ptr(info).addr())?.1)
    }

    fn insert(&mut self, info: &Arc<Info>, id: Id<T>) -> Id<T> {
        self.0.insert(Arc::as_ptr(info).addr(), (info.clone(), id));
        id
    }
}

impl<Info, T> Default for CachedCode<Info, T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

/// What a sample in a frame counts towards.
#[derive(Clone, Copy)]
struct SampleAttribution {
    function: Id<Function>,
    code: Id<Code>,
    /// If so, it counts towards the caller too.
    is_dispatch: bool,
    samples: u64,
}

impl Symbolizer {
    pub fn add(&mut self, info: &FrameInfo, binaries: &mut DebugInfoCache) -> Id<Frame> {
        let is_dispatch = matches!(info, FrameInfo::Generated(generated_frame) if generated_frame.code.function.function.kind == FunctionKind::Pic);
        let frame = match *info {
            FrameInfo::Generated(ref frame) | FrameInfo::Renamed(_, ref frame) => {
                self.symbolize_generated(frame)
            }
            FrameInfo::Native { ref module, vm, file_address: place } => {
                self.symbolize_native(binaries.get_or_load(module), vm, place)
            }
            FrameInfo::Kernel { ref symbol, .. } => self.symbolize_kernel(symbol.as_ref()),
            FrameInfo::Unresolved(unresolved_reason) => self.create_synthetic_frame(
                create_unresolved_frame(
                    format!("[{}]", unresolved_reason.as_str()),
                    unresolved_reason,
                    CodeCategory::Rest,
                ),
                0,
            ),
        };
        self.attributions.push(SampleAttribution {
            function: frame.innermost().function,
            code: frame.code,
            is_dispatch,
            samples: 0,
        });
        self.new_frames.push(frame);
        Id::at(self.forgotten_frames + self.attributions.len() - 1)
    }

    pub fn rename(&mut self, id: Id<Frame>, frame: &GeneratedFrame) {
        let frame = self.symbolize_generated(frame);
        let attribution = &mut self.attributions[id.index() - self.forgotten_frames];
        if std::mem::replace(&mut attribution.code, frame.code) != frame.code {
            attribution.function = frame.innermost().function;
            self.hot.count_samples(attribution.function, attribution.code, attribution.samples);
        }
        self.renamed.push(Record::Renamed(id, frame));
    }

    pub fn count_sample(&mut self, stack: &[Id<Frame>]) {
        for frame in stack {
            let attribution = &mut self.attributions[frame.index() - self.forgotten_frames];
            attribution.samples += 1;
            self.hot.count_samples(attribution.function, attribution.code, 1);
            if !attribution.is_dispatch {
                break;
            }
        }
    }

    /// None of the frames so far will be used again.
    pub fn clear_frames(&mut self) {
        self.forgotten_frames += std::mem::take(&mut self.attributions).len();
        (self.runtime_functions, self.runtime_codes) = Default::default();
        self.native_codes.clear();
        self.hot.clear_sources();
    }

    pub fn take_records(&mut self) -> impl Iterator<Item = Record> + use<> {
        use std::mem::take;
        let tables = [
            Record::Functions(take(&mut self.new_functions)),
            Record::Codes(take(&mut self.new_codes)),
            Record::Frames(take(&mut self.new_frames)),
        ];
        for base in take(&mut self.extended_functions) {
            let (id, function) = &self.inlining_functions[&Id::at(base)];
            self.renamed.push(Record::Function(*id, function.clone()));
        }
        tables.into_iter().chain(take(&mut self.renamed)).chain(take(&mut self.hot.records))
    }

    fn intern_function(&mut self, function: &Function) -> Id<Function> {
        let key = self.hashers.each_ref().map(|hasher| hasher.hash_one(function));
        let next = Id::at(self.function_ids.len());
        *self.function_ids.entry(key).or_insert_with(|| {
            self.new_functions.push(function.clone());
            next
        })
    }

    fn intern_code(&mut self, code: Code, source: Option<CodeSource>) -> Id<Code> {
        let id = next_id(&mut self.code_count);
        self.new_codes.push(code);
        self.hot.codes.extend(source.map(|source| (id, source)));
        id
    }

    fn intern_runtime_function(&mut self, info: &Arc<FunctionInfo>) -> Id<Function> {
        if let Some(id) = self.runtime_functions.get(info) {
            return id;
        }
        if !info.function.inlines().is_empty() {
            // Each frame has a list of its own, which is not worth keeping.
            let id = self.merge_inlines(&info.function);
            self.hot.offer_bytecode(id, info);
            return id;
        }
        let id = self.intern_function(&info.function);
        self.hot.offer_bytecode(id, info);
        self.runtime_functions.insert(info, id)
    }

    /// Gives all lists of inlines of one method the same function, so that they share one row.
    fn merge_inlines(&mut self, function: &Function) -> Id<Function> {
        let base = self.intern_function(&function.to_base());
        if let Some((id, merged)) = self.inlining_functions.get_mut(&base) {
            if merged.add_inlines(function.inlines().iter().map(String::as_str)) {
                self.extended_functions.insert(base.index());
            }
            return *id;
        }
        let id = self.intern_function(function);
        self.inlining_functions.insert(base, (id, function.clone()));
        id
    }

    fn symbolize_generated(
        &mut self,
        GeneratedFrame { code: info, lookup_address: place, scopes }: &GeneratedFrame,
    ) -> Frame {
        let code = self.runtime_codes.get(info).unwrap_or_else(|| {
            let (function, tier) =
                (self.intern_runtime_function(&info.function), info.tier.map(str::to_owned));
            let code = self.intern_code(
                Code { function, tier, address: info.start.0, size: info.size },
                Some(CodeSource::Generated(info.clone())),
            );
            self.runtime_codes.insert(info, code)
        });
        let scopes = scopes.iter().map(|(info, position)| Scope {
            function: self.intern_runtime_function(info),
            position: *position,
        });
        Frame { code, offset: (*place - info.start) as u32, scopes: scopes.collect() }
    }

    fn create_synthetic_frame(&mut self, function: Function, offset: u32) -> Frame {
        let function = self.intern_function(&function);
        let code = self.synthetic_codes.get(&function).copied();
        let code = code.unwrap_or_else(|| {
            self.intern_code(Code { function, tier: None, address: 0, size: 0 }, None)
        });
        self.synthetic_codes.insert(function, code);
        Frame { code, offset, scopes: vec![Scope { function, position: None }] }
    }

    /// The profile gets no kernel address: it would give away the kernel's randomised layout.
    fn symbolize_kernel(&mut self, symbol: Option<&(Box<str>, u32)>) -> Frame {
        let (function, offset) = match symbol {
            Some((name, offset)) => (
                Function::new(
                    Name::demangle(name.as_bytes()).name,
                    FunctionKind::Kernel,
                    CodeCategory::Rest,
                ),
                *offset,
            ),
            None => (
                create_unresolved_frame(
                    Function::KERNEL.to_owned(),
                    UnresolvedReason::NoSymbol,
                    CodeCategory::Rest,
                ),
                0,
            ),
        };
        self.create_synthetic_frame(
            Function { module: Some(Function::KERNEL.to_owned()), ..function },
            offset,
        )
    }

    fn symbolize_native(
        &mut self,
        DebugInfo { module, dwarf, files }: &mut DebugInfo,
        vm: Option<ActivityClassifier>,
        place: FileAddress,
    ) -> Frame {
        let dwarf = dwarf.as_ref().filter(|_| !module.is_in_plt(place));
        let mut source =
            dwarf.map(|dwarf| dwarf.find_frames(place)).unwrap_or_default().into_iter();
        if source.len() == 0
            && let Some(start) = module.start_of_symbol(place)
            && let Some(&(code, function)) =
                self.native_codes.get(&(Arc::as_ptr(module).addr(), start))
        {
            let scopes = vec![Scope { function, position: None }];
            return Frame { code, offset: (place.0 - start.0) as u32, scopes };
        }
        let section = if vm.is_some() { CodeCategory::Vm } else { CodeCategory::Rest };
        let NativeFunction { name, range } = module
            .find_function(place)
            .unwrap_or(NativeFunction { name: None, range: place..place });

        let mut scope = |name: Name, file: Option<String>, line: Option<u32>| {
            // A function is one row, though its code may come from several files.
            let own_file = files.entry(name.clone()).or_insert_with(|| file.clone()).clone();
            let line = line.filter(|_| file == own_file);
            let role = vm
                .and_then(|activity_under| activity_under(&name.name))
                .map(|text| FunctionTag::Activity(text.to_owned()));
            let function = Function {
                signature: name.signature,
                file: own_file,
                module: Some(module.name()),
                tag: role,
                ..Function::new(name.name, FunctionKind::Native, section)
            };
            let position = line.map(|line| Position {
                bytecodes: None,
                line: Some(line),
                column: None,
                exact: true,
            });
            Scope { function: self.intern_function(&function), position }
        };
        let outermost = source.next().unwrap_or_default();
        let mut scopes = Vec::from_iter(
            name.or(outermost.name).map(|name| scope(name, outermost.file, outermost.line)),
        );
        if scopes.is_empty() {
            let unnamed = create_unresolved_frame(
                format!("{}+{:#x}", module.name(), range.start.0),
                UnresolvedReason::NoSymbol,
                section,
            );
            scopes.push(Scope {
                function: self
                    .intern_function(&Function { module: Some(module.name()), ..unnamed }),
                position: None,
            });
        } else {
            scopes.extend(
                source.filter_map(|inlined| Some(scope(inlined.name?, inlined.file, inlined.line))),
            );
        }
        let offset = place.0.wrapping_sub(range.start.0) as u32;
        Frame { code: self.intern_native_code(module, range, scopes[0].function), offset, scopes }
    }

    fn intern_native_code(
        &mut self,
        module: &Arc<Module>,
        range: Range<FileAddress>,
        function: Id<Function>,
    ) -> Id<Code> {
        let key = (Arc::as_ptr(module).addr(), range.start);
        if let Some(&(code, _)) = self.native_codes.get(&key) {
            return code;
        }
        let code = Code {
            function,
            tier: None,
            address: range.start.0,
            size: range.end.0.wrapping_sub(range.start.0) as u32,
        };
        let code = self.intern_code(
            code,
            (!range.is_empty()).then(|| CodeSource::Native(module.clone(), range)),
        );
        self.native_codes.insert(key, (code, function));
        code
    }
}

fn create_unresolved_frame(
    name: String,
    unresolved_reason: UnresolvedReason,
    section: CodeCategory,
) -> Function {
    Function::new(name, FunctionKind::Unknown, section)
        .with_role(FunctionTag::Unresolved(unresolved_reason.as_str().to_owned()))
}
